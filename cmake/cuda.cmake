# Our kernels, for a program that takes LibTorch from PyTorch. An object of a program's own takes
# the place of gpu/absent.cpp, which stays in its archive.
if(NOT BITWRIGHT_PYTORCH OR NOT LINUX)
  return()
endif()

set(cuda_tools ${PROJECT_SOURCE_DIR}/.env/nvcc CACHE PATH "An environment from scripts/nvcc")
find_program(BITWRIGHT_NVCC nvcc PATHS ${cuda_tools}/bin NO_DEFAULT_PATH REQUIRED)
find_program(BITWRIGHT_NVCC_HOST ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++
             PATHS ${cuda_tools}/bin NO_DEFAULT_PATH REQUIRED)
find_library(CUDA_RUNTIME cudart_static PATHS ${cuda_tools}/lib NO_DEFAULT_PATH REQUIRED)
# Machine code for Turing, Ampere (which Ada runs), Hopper and both kinds of Blackwell, and PTX that
# any later GPU compiles for itself. The kernels use nothing that Turing lacks.
add_custom_command(
  OUTPUT cuda.o
  COMMAND ${BITWRIGHT_NVCC} -ccbin ${BITWRIGHT_NVCC_HOST} -std=c++20 -O2 --expt-relaxed-constexpr
          --Werror all-warnings -Xcompiler -fPIC
          -arch=compute_75 -code=sm_75,sm_80,sm_90,sm_100,sm_120,compute_75
          -I ${PROJECT_SOURCE_DIR}/src -MD -MF cuda.d -c ${PROJECT_SOURCE_DIR}/src/gpu/cuda.cu -o cuda.o
  DEPENDS src/gpu/cuda.cu
  DEPFILE cuda.d
  VERBATIM)

add_library(bitwright_cuda STATIC ${PROJECT_BINARY_DIR}/cuda.o)
set_target_properties(bitwright_cuda PROPERTIES LINKER_LANGUAGE CXX)

function(bitwright_use_cuda target)
  target_link_libraries(${target} PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,bitwright_cuda> bitwright_gpu
                                          ${CUDA_RUNTIME} dl rt pthread)
endfunction()

bitwright_use_cuda(bitwright)
