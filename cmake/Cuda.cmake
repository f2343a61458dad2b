# libloft-cuda.so, the plug-in. It is left out if CUDA 13 or cuDNN 9 is missing.
include(CheckLanguage)
if(NOT LOFT_CUDA_ARCHITECTURES) # this machine's cards, or else Ampere and later
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE loft_cards ERROR_QUIET RESULT_VARIABLE loft_has_no_card)
  string(REPLACE . "" loft_cards "${loft_cards}")
  string(REGEX MATCHALL "[0-9]+" loft_cards "${loft_cards}")
  list(FILTER loft_cards EXCLUDE REGEX "^([0-6].|7[0-4])$") # which CUDA 13 has dropped
  list(REMOVE_DUPLICATES loft_cards)
  if(loft_has_no_card OR NOT loft_cards)
    set(loft_cards 80)
  endif()
endif()
set(LOFT_CUDA_ARCHITECTURES "${loft_cards}" CACHE STRING
    "GPUs to compile for; a release has 75-real;80-real;90-real;100-real;120")
set(CMAKE_CUDA_ARCHITECTURES ${LOFT_CUDA_ARCHITECTURES})
check_language(CUDA)
if(CMAKE_CUDA_COMPILER AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.18)
  enable_language(CXX CUDA)
  find_package(CUDAToolkit 13)
  # pip's cuDNN lies among Python's packages, and has no unversioned name.
  set(LOFT_CUDNN_PYTHON python3 CACHE STRING "A Python in which pip may have installed cuDNN")
  execute_process(COMMAND ${LOFT_CUDNN_PYTHON} -c "import nvidia.cudnn as n; print(*n.__path__, sep=';')"
                  OUTPUT_VARIABLE loft_wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR}
               PATHS ${loft_wheel} PATH_SUFFIXES lib)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
            PATHS ${loft_wheel} PATH_SUFFIXES include)
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_LIBRARY OR NOT CUDNN_INCLUDE_DIR)
  message(STATUS "CUDA 13 with cuDNN 9 was not found, so the CUDA plug-in is left out")
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
file(GLOB loft_cuda_kernels CONFIGURE_DEPENDS src/cuda/*.cu)
file(GLOB loft_cuda_host_sources CONFIGURE_DEPENDS src/cuda/*.c)

# The tests' stand-in links these same objects.
add_library(loft_cuda_host OBJECT ${loft_cuda_host_sources})
target_include_directories(loft_cuda_host PUBLIC include src)
target_include_directories(loft_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
set_target_properties(loft_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_library(loft-cuda MODULE ${loft_cuda_kernels})
target_link_libraries(loft-cuda PRIVATE loft_cuda_host CUDA::cublas ${CUDNN_LIBRARY} Threads::Threads
                      ${CMAKE_DL_LIBS})
target_link_options(loft-cuda PRIVATE LINKER:--no-undefined)
target_compile_options(loft-cuda PRIVATE -Xptxas=--warn-on-spills
                       "$<$<BOOL:${LOFT_WERROR}>:--Werror=all-warnings;-Xptxas=--warning-as-error>")
