# libloft-cuda.so, the plug-in. It is left out if CUDA 13 or cuDNN 9 is missing.
include(CheckLanguage)
set(LOFT_CUDA_ARCHITECTURES 80 CACHE STRING
    "GPUs to compile for; a release has 75-real;80-real;90-real;100-real;120")
set(CMAKE_CUDA_ARCHITECTURES ${LOFT_CUDA_ARCHITECTURES})
check_language(CUDA)
if(CMAKE_CUDA_COMPILER AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.18)
  enable_language(CXX CUDA)
  find_package(CUDAToolkit 13)
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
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
target_link_libraries(loft-cuda PRIVATE loft_cuda_host CUDA::cublas ${CUDNN_LIBRARY} Threads::Threads)
target_link_options(loft-cuda PRIVATE LINKER:--no-undefined)
target_compile_options(loft-cuda PRIVATE -Xptxas=--warn-on-spills
                       "$<$<BOOL:${LOFT_WERROR}>:--Werror=all-warnings;-Xptxas=--warning-as-error>")
