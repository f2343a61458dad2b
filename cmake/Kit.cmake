# The programs that scripts/gpu-check runs, in kit/bin. They need libloft alone, so they can be built
# on a machine that lacks libloft-data's libraries.
add_library(kit_common STATIC tests/device/safetensors.c src/data/io/replace.c
            examples/common/clock.c examples/common/finite.c examples/common/flags.c
            examples/common/launch.c examples/common/output.c)
target_include_directories(kit_common PUBLIC examples tests PRIVATE src)
target_link_libraries(kit_common PUBLIC loft)
add_custom_target(kit DEPENDS loft-cuda)

function(loft_kit_program name)
  add_executable(kit-${name} ${ARGN})
  target_link_libraries(kit-${name} PRIVATE kit_common)
  set_target_properties(kit-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/kit/bin
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
  add_dependencies(kit kit-${name})
endfunction()

loft_kit_program(bench bench/main.c bench/workloads.c bench/language.c bench/peak.c)
loft_kit_program(oracle tests/oracle/main.c tests/oracle/spec.c tests/oracle/net.c)
loft_kit_program(ops tests/device/check.c)
loft_kit_program(train tests/device/train.c)
