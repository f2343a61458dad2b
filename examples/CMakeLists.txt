# Programs on the public API alone.
add_library(example_common STATIC common/demo.c common/fashion.c common/flags.c common/job.c
            common/model.c common/output.c common/plot.c common/progress.c)
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common PUBLIC loft-data)

add_executable(loft-maml maml/main.c maml/presets.c maml/settings.c maml/images.c maml/seen.c
               maml/learner.c maml/model_file.c maml/tasks.c maml/result.c maml/predict.c
               maml/pictures.c)
add_executable(loft-oracle oracle/main.c oracle/spec.c oracle/net.c)
add_executable(loft-reweight reweight/main.c reweight/problem.c reweight/methods.c reweight/weights.c)
foreach(program loft-maml loft-oracle loft-reweight)
  target_link_libraries(${program} PRIVATE example_common)
endforeach()

add_executable(loft-maml-minimal maml/minimal.c)
add_executable(loft-reweight-minimal reweight/minimal.c)
target_link_libraries(loft-maml-minimal PRIVATE loft)
target_link_libraries(loft-reweight-minimal PRIVATE loft)

foreach(recipe energy learned_optimizer navigation own_op)
  string(REPLACE _ - program loft-${recipe})
  add_executable(${program} recipes/${recipe}.c)
  target_link_libraries(${program} PRIVATE loft)
endforeach()

add_executable(loft-resnet18 reweight/pretrained.c)
target_link_libraries(loft-resnet18 PRIVATE loft-data)

foreach(example schedule clean distill)
  add_executable(loft-${example} ${example}/main.c)
  target_link_libraries(loft-${example} PRIVATE example_common)
endforeach()
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET libpng)
target_link_libraries(loft-distill PRIVATE PkgConfig::PNG)
