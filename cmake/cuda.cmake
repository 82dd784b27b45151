# Compiles the kernels wherever nvcc is installed, so that CI links them without a GPU. An object of
# a program's own takes the place of gpu/absent.cpp, which stays in its archive.
find_program(BITWRIGHT_NVCC nvcc PATHS ${PROJECT_SOURCE_DIR}/.env/nvcc/bin NO_DEFAULT_PATH)
if(NOT BITWRIGHT_NVCC)
  if(BITWRIGHT_CUDA_TORCH)
    message(FATAL_ERROR "There is no nvcc: run `make nvcc-env`, or set BITWRIGHT_NVCC")
  endif()
  return()
endif()

cmake_path(GET BITWRIGHT_NVCC PARENT_PATH nvcc_folder)
find_library(CUDA_RUNTIME cudart_static PATHS ${nvcc_folder}/.. PATH_SUFFIXES lib lib64
             NO_DEFAULT_PATH REQUIRED)
# Machine code for Ampere and Hopper, and PTX that later GPUs compile for themselves.
add_custom_command(
  OUTPUT cuda.o
  COMMAND ${BITWRIGHT_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2 --expt-relaxed-constexpr
          --Werror all-warnings -Xcompiler -fPIC -gencode arch=compute_80,code=sm_80
          -gencode arch=compute_90,code=sm_90 -gencode arch=compute_90,code=compute_90
          -I ${PROJECT_SOURCE_DIR}/src -MD -MF cuda.d -c ${PROJECT_SOURCE_DIR}/src/gpu/cuda.cu -o cuda.o
  DEPENDS src/gpu/cuda.cu
  DEPFILE cuda.d
  VERBATIM)

add_library(bitwright_cuda STATIC ${PROJECT_BINARY_DIR}/cuda.o)
set_target_properties(bitwright_cuda PROPERTIES LINKER_LANGUAGE CXX)

function(bitwright_use_cuda target)
  target_link_libraries(
    ${target} PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,bitwright_cuda> ${CUDA_RUNTIME} dl rt pthread)
  if(BITWRIGHT_CUDA_TORCH)
    # Nothing calls this library by name: loading it registers LibTorch's CUDA operators.
    target_link_libraries(${target} PRIVATE -Wl,--push-state,--no-as-needed
                          ${BITWRIGHT_CUDA_TORCH}/lib/libtorch_cuda.so -Wl,--pop-state)
  endif()
endfunction()

if(BITWRIGHT_CUDA_TORCH)
  bitwright_use_cuda(bitwright)
  set_source_files_properties(
    src/pipeline/memory_need.cpp PROPERTIES COMPILE_DEFINITIONS BITWRIGHT_LOADS_CUDA)
elseif(BITWRIGHT_TESTS)
  add_executable(bitwright_with_kernels)
  target_link_libraries(bitwright_with_kernels PRIVATE bitwright_cli)
  bitwright_use_cuda(bitwright_with_kernels)
endif()
