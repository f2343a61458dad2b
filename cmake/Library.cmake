# libloft: core, the CPU back end, nn and meta. It needs only libc, libm and pthreads.
find_package(Threads REQUIRED)

file(GLOB loft_sources CONFIGURE_DEPENDS
     src/core/*.c src/core/ops/*.c src/cpu/*.c src/cpu/reference/*.c src/nn/*.c src/meta/*.c)
add_library(loft ${loft_sources})
add_library(loft::loft ALIAS loft)
target_include_directories(loft PUBLIC include PRIVATE src)
target_link_libraries(loft PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

# Each file of src/cpu/tuned is compiled once for each instruction set and float type.
# `baseline` is what the compiler targets by default: SSE2 on x86-64, NEON on AArch64.
set(loft_instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND loft_instruction_sets avx2 avx512)
endif()
set(loft_flags_avx2 -mavx2 -mfma)
set(loft_flags_avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma)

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
