# With LOFT_FUZZ, which scripts/fuzz sets, each fuzz_NAME.c is the libFuzzer program fuzz-NAME.
# Without it they are only compiled.
option(LOFT_FUZZ "Build the fuzzers, with clang" OFF)
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
include_directories(.. ${PROJECT_SOURCE_DIR}/src)
link_libraries(loft-data)
if(NOT LOFT_FUZZ)
  add_library(fuzz_targets OBJECT main.c mutator.c ${targets})
  return()
endif()

# The parsers guide the search, and are all that needs to be fast. The tuned kernels never see a
# file's bytes, and would take the longest to compile.
target_compile_options(loft-data PRIVATE -O1 -fsanitize=fuzzer-no-link)
foreach(set ${loft_instruction_sets})
  foreach(bits 32 64)
    target_compile_options(loft_${set}_f${bits} PRIVATE -g0 -fno-sanitize=all)
  endforeach()
endforeach()

add_custom_target(fuzzers)
foreach(source ${targets})
  string(REGEX REPLACE ".*/fuzz_(.*)\\.c$" "fuzz-\\1" name ${source})
  add_executable(${name} main.c ${source})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
foreach(name checkpoint numpy safetensors)
  target_sources(fuzz-${name} PRIVATE mutator.c)
endforeach()
