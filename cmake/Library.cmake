# libloft: core, the CPU back end, nn and meta. It needs only libc, libm and pthreads.
find_package(Threads REQUIRED)
set(loft_version_properties VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

file(GLOB loft_sources CONFIGURE_DEPENDS
     src/core/*/*.c src/cpu/*.c src/cpu/reference/*.c src/nn/*/*.c src/meta/*/*.c)
add_library(loft ${loft_sources})
add_library(loft::loft ALIAS loft)
target_include_directories(loft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE src)
target_link_libraries(loft PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
set_target_properties(loft PROPERTIES ${loft_version_properties})

# Plug-ins lie beside libloft, and are found through the run path of the file that has its code.
# A shared libloft is never unloaded, since its threads outlive the calls that start them.
if(BUILD_SHARED_LIBS)
  set_target_properties(loft PROPERTIES BUILD_RPATH $ORIGIN)
  target_link_options(loft PRIVATE LINKER:-z,nodelete)
elseif(NOT loft_is_top)
  target_link_options(loft INTERFACE $<BUILD_INTERFACE:LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY}>)
endif()

# Each file of src/cpu/tuned is compiled once for each instruction set and float type.
# `baseline` is what the compiler targets by default: SSE2 on x86-64, NEON on AArch64.
set(loft_instruction_sets baseline)
if(LOFT_AVX AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND loft_instruction_sets avx2 avx512)
  set_property(SOURCE src/cpu/backend.c PROPERTY COMPILE_DEFINITIONS LF_HAS_AVX)
endif()
set(loft_flags_avx2 -mavx2 -mfma)
if(NOT loft_flags_avx512) # scripts/check-avx512 gives others
  set(loft_flags_avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma)
endif()

# Sanitized AVX-512 kernels are slow to compile, in vain on a machine that cannot run them.
if(LOFT_SANITIZE)
  file(STRINGS /proc/cpuinfo loft_has_avx512 REGEX avx512f LIMIT_COUNT 1)
  if(NOT loft_has_avx512)
    list(APPEND loft_flags_avx512 -O0 -g0 -fno-sanitize=all)
  endif()
endif()

file(GLOB loft_tuned_sources CONFIGURE_DEPENDS src/cpu/tuned/*.c)
foreach(set ${loft_instruction_sets})
  foreach(bits 32 64)
    set(variant loft_${set}_f${bits})
    add_library(${variant} OBJECT ${loft_tuned_sources})
    target_include_directories(${variant} PRIVATE include src)
    target_compile_definitions(${variant} PRIVATE LF_VARIANT=${set}_f${bits} LF_REAL_BITS=${bits})
    target_compile_options(${variant} PRIVATE ${loft_flags_${set}} -fno-math-errno)
    if(BUILD_SHARED_LIBS)
      set_target_properties(${variant} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    endif()
    target_sources(loft PRIVATE $<TARGET_OBJECTS:${variant}>)
  endforeach()
endforeach()
