# What `cmake --install` copies. Paths within it are relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME loft)
set(loft_config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/loft)
file(RELATIVE_PATH loft_bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

# A file is built with the run path that it is installed with. Otherwise CMake leaves room for that
# with empty entries, which make it load libraries from the working directory. It keeps the paths to
# the libraries that it was built with.
function(loft_set_run_path target)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${ARGN})
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# Installs the library with its CMake targets, and a pkg-config file that names what it needs.
function(loft_install_library name description requires libs)
  loft_set_run_path(${name} $ORIGIN)
  install(TARGETS ${name} EXPORT ${name}-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${name}-targets NAMESPACE loft:: DESTINATION ${loft_config_dir})
  file(RELATIVE_PATH to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# A program that links the static libraries needs their dependencies, and a run path to the plug-ins.
if(BUILD_SHARED_LIBS)
  set(loft_data_modules "")
else()
  set(loft_static_libs "-pthread -ldl -Wl,-rpath,\${libdir}")
  set(loft_libdir ${CMAKE_INSTALL_LIBDIR})
  if(NOT IS_ABSOLUTE ${loft_libdir})
    set(loft_libdir $<INSTALL_PREFIX>/${loft_libdir})
  endif()
  target_link_options(loft INTERFACE $<INSTALL_INTERFACE:LINKER:-rpath,${loft_libdir}>)
endif()
loft_install_library(loft "${PROJECT_DESCRIPTION}" "" "-lm ${loft_static_libs}")
if(TARGET loft-data)
  loft_install_library(loft-data "Files and data sets for loft" "loft ${loft_data_modules}" "")
  install(PROGRAMS scripts/convert-pickles.py scripts/convert-pth.py scripts/get-omniglot
          DESTINATION ${CMAKE_INSTALL_DATADIR}/loft/scripts)
endif()

configure_file(cmake/loft-config.cmake.in loft-config.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/loft-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/loft-config.cmake ${PROJECT_BINARY_DIR}/loft-config-version.cmake
        DESTINATION ${loft_config_dir})
install(DIRECTORY include/loft DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
file(GLOB loft_documents README.md LICENSE*)
install(FILES ${loft_documents} DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/loft)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/loft)

if(LOFT_DATA AND LOFT_PROGRAMS)
  set(loft_programs loft-maml loft-reweight loft-attribute loft-bench)
  foreach(program ${loft_programs})
    loft_set_run_path(${program} $ORIGIN/${loft_bin_to_lib} $ORIGIN/../lib)
  endforeach()
  install(TARGETS ${loft_programs})
endif()

foreach(plugin cuda mpi)
  if(TARGET loft-${plugin})
    loft_set_run_path(loft-${plugin})
    install(TARGETS loft-${plugin} DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ${plugin})
  endif()
endforeach()
if(TARGET loft-cuda) # CMake counts nvcc's own folder as one of the system's, and leaves it out
  loft_set_run_path(loft-cuda ${CUDAToolkit_LIBRARY_DIR})
endif()
