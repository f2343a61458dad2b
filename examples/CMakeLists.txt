# The programs, of which loft-maml, loft-reweight and loft-attribute are installed, and smaller
# examples. They use the public API alone, and compile their own copy of libloft-data's way to
# replace a file.
pkg_check_modules(LOFT_JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(LOFT_UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET GLOBAL libpng)
file(GLOB common_sources CONFIGURE_DEPENDS common/*.c)
add_library(example_common STATIC ${common_sources} ${PROJECT_SOURCE_DIR}/src/data/io/replace.c)
target_include_directories(example_common PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(example_common PUBLIC loft-data PkgConfig::LOFT_JANSSON
                      PRIVATE PkgConfig::LOFT_UTF8PROC PkgConfig::PNG)

add_executable(loft-maml maml/main.c maml/presets.c maml/settings.c maml/images.c maml/classes.c maml/seen.c
               maml/learner.c maml/model_file.c maml/tasks.c maml/result.c maml/predict.c
               maml/pictures.c maml/setting_texts.c)
add_executable(loft-reweight reweight/main.c reweight/settings.c reweight/presets.c
               reweight/problem.c reweight/methods.c reweight/weights.c reweight/own/run.c
               reweight/own/networks.c reweight/own/screen.c reweight/own/noise.c
               reweight/own/train.c reweight/own/report.c reweight/own/predict.c)
add_executable(loft-attribute attribute/main.c attribute/settings.c attribute/examples.c
               attribute/training.c attribute/scoring.c attribute/results.c attribute/report.c)
foreach(program loft-maml loft-reweight loft-attribute)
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
target_link_libraries(loft-distill PRIVATE PkgConfig::PNG)

add_executable(loft-sources sources/main.c sources/texts.c)
target_link_libraries(loft-sources PRIVATE example_common)
