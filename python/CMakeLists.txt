# The Python package's two built files: libloft, and cffi's declarations of it. pip builds this.
cmake_minimum_required(VERSION 3.21)
project(loft-python LANGUAGES C)

set(BUILD_SHARED_LIBS ON)
set(LOFT_DATA OFF)
option(LOFT_CUDA "Build the CUDA plug-in if the toolkit and cuDNN are found" ON)
add_subdirectory(.. loft)

# A wheel has no symbolic links, so the library has one name.
set_property(TARGET loft PROPERTY VERSION)
set_property(TARGET loft PROPERTY SOVERSION)
set_target_properties(loft PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS loft LIBRARY DESTINATION loft)
if(TARGET loft-cuda)
  set_target_properties(loft-cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS loft-cuda LIBRARY DESTINATION loft)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
file(GLOB headers CONFIGURE_DEPENDS ../include/loft/*.h)
set(declarations ${PROJECT_BINARY_DIR}/_declarations.py)
add_custom_command(OUTPUT ${declarations} DEPENDS bind.py ${headers} VERBATIM
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/bind.py ${CMAKE_C_COMPILER}
          ${PROJECT_SOURCE_DIR}/../include ${declarations})
add_custom_target(declarations ALL DEPENDS ${declarations})
install(FILES ${declarations} DESTINATION loft)
