# libloft-cuda-sim.so: the back end's own sources on the stand-in of sim/. It is never installed.
find_library(BLAS_LIBRARY NAMES blas openblas)
if(NOT BLAS_LIBRARY OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(STATUS "The CUDA stand-in needs x86-64 and a BLAS, so the CUDA tests are left out")
  return()
endif()

file(GLOB sim_sources CONFIGURE_DEPENDS cuda/sim/*.c)
add_library(cuda_sim STATIC ${sim_sources})
set_target_properties(cuda_sim PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(cuda_sim PUBLIC .)
target_include_directories(cuda_sim SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
get_filename_component(cudnn_folder ${CUDNN_LIBRARY} DIRECTORY)
target_link_options(cuda_sim INTERFACE LINKER:-rpath,${cudnn_folder})
target_link_libraries(cuda_sim PUBLIC ${BLAS_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})

set(as_on_a_gpu -xc++ -include ${CMAKE_CURRENT_SOURCE_DIR}/cuda/sim/kernels.hpp -Wno-unknown-pragmas
    -fno-strict-aliasing -O2)
set_source_files_properties(${loft_cuda_kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${as_on_a_gpu}")
add_library(loft-cuda-sim MODULE ${loft_cuda_kernels})
target_link_libraries(loft-cuda-sim PRIVATE loft_cuda_host cuda_sim)
target_link_options(loft-cuda-sim PRIVATE LINKER:--no-undefined)

add_executable(cuda_stand_in cuda/planted_defects.cpp)
target_link_libraries(cuda_stand_in PRIVATE test_support cuda_sim)
set_target_properties(cuda_stand_in PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME cuda_stand_in COMMAND cuda_stand_in)

set(on_stand_in LOFT_CUDA_PLUGIN=$<TARGET_FILE:loft-cuda-sim>)
loft_test_folder(cuda programs_helpers cpu_helpers ${CMAKE_DL_LIBS})
set_tests_properties(cuda_device cuda_gathering cuda_host cuda_iterations cuda_replay cuda_programs
                     PROPERTIES ENVIRONMENT ${on_stand_in})
set_property(TEST cuda_programs APPEND PROPERTY ENVIRONMENT CUDNN_FOLDER=${cudnn_folder})
set_tests_properties(cuda_kernels cuda_chains PROPERTIES
                     ENVIRONMENT "${on_stand_in};LOFT_TEST_DEVICE=cuda;LOFT_POOL=0;LOFT_CUDA_CONV=own")

# Runs a test program again, as cuda_TEST[_VARIANT], with further environment variables.
function(loft_test_on_stand_in test variant)
  add_test(NAME cuda_${test}${variant} COMMAND ${test})
  set_tests_properties(cuda_${test}${variant} PROPERTIES
                       ENVIRONMENT "${on_stand_in};LOFT_TEST_DEVICE=cuda;${ARGN}")
endfunction()

# Without pooling, each block ends at its guard page.
loft_test_on_stand_in(cpu_streams "" LOFT_POOL=0)
loft_test_on_stand_in(cpu_streams _descending LOFT_SIM_ORDER=descending)
loft_test_on_stand_in(cpu_sort_solve_sample "" LOFT_POOL=0)
loft_test_on_stand_in(cpu_transformer "" LOFT_POOL=0)
foreach(path own cudnn im2col)
  loft_test_on_stand_in(cpu_products _${path} LOFT_POOL=0 LOFT_CUDA_CONV=${path})
  loft_test_on_stand_in(core_ops _${path} LOFT_TEST_OPS=conv LOFT_CUDA_CONV=${path})
endforeach()
foreach(test core_ops core_corner_cases core_params nn_optim nn_fusion nn_layer_options nn_modules meta_context meta_memory meta_scenarios meta_tasks
             meta_recompute meta_unroll meta_unroll_errors meta_implicit meta_algorithms precision_ops
             precision_rules precision_edges nn_taps nn_editing nn_language data_pretrained core_attention
             core_transformer_ops)
  loft_test_on_stand_in(${test} "")
endforeach()

# The target find-races compiles the kernels again, so that sim/races.c sees every load and store.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR LOFT_SANITIZE)
  return()
endif()
set(watched -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
add_executable(cuda_races cuda/planted_races.cpp)
target_compile_options(cuda_races PRIVATE ${watched})
target_link_libraries(cuda_races PRIVATE test_support cuda_sim)
set_target_properties(cuda_races PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME cuda_races COMMAND cuda_races)

add_library(loft-cuda-watched MODULE EXCLUDE_FROM_ALL ${loft_cuda_kernels})
target_compile_options(loft-cuda-watched PRIVATE ${watched})
target_link_libraries(loft-cuda-watched PRIVATE loft_cuda_host cuda_sim)
target_link_options(loft-cuda-watched PRIVATE LINKER:--no-undefined)
set(watched_runs)
foreach(test cuda_kernels cuda_chains cpu_transformer cpu_products cpu_streams cpu_sort_solve_sample)
  list(APPEND watched_runs COMMAND ${CMAKE_COMMAND} -E env LOFT_TEST_DEVICE=cuda LOFT_CUDA_CONV=own
       LOFT_CUDA_PLUGIN=$<TARGET_FILE:loft-cuda-watched> $<TARGET_FILE:${test}>)
endforeach()
add_custom_target(find-races ${watched_runs} USES_TERMINAL)
