cmake_minimum_required(VERSION 3.28)
project(bitwright VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

option(BITWRIGHT_TESTS "Build the tests" ON)
set(BITWRIGHT_CUDA_TORCH "" CACHE PATH "The `torch` folder of a PyTorch for CUDA, to build for GPUs")

include(cmake/dependencies.cmake)
include(cmake/modules.cmake)

# A module can include only the headers of the modules that it names here, and of those below them.
bitwright_module(base USES fmt::fmt nlohmann_json::nlohmann_json
                 PRIVATE MPI::MPI_C OpenMP::OpenMP_CXX)
bitwright_module(kernels USES base hwy::hwy)
bitwright_module(codec USES kernels PRIVATE ggml::base)
bitwright_module(gpu USES codec)
bitwright_module(checkpoint USES base PRIVATE CURL::libcurl OpenSSL::Crypto)
bitwright_module(text USES base PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
bitwright_module(family USES checkpoint)
bitwright_module(plan USES codec)
bitwright_module(target USES family codec text)
bitwright_module(model TORCH USES family kernels PRIVATE DNNL::dnnl)
bitwright_module(round TORCH USES model gpu)
bitwright_module(measure TORCH USES round)
bitwright_module(eval TORCH USES round)
bitwright_module(report USES plan)
bitwright_module(pipeline USES measure round eval target plan report)
target_include_directories(bitwright_pipeline PUBLIC include)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_library(bitwright_cli OBJECT ${cli_sources})
bitwright_expose_headers(bitwright_cli cli)
target_link_libraries(bitwright_cli PUBLIC bitwright_pipeline bitwright_report CLI11::CLI11)
add_executable(bitwright)
target_link_libraries(bitwright PRIVATE bitwright_cli)

include(cmake/cuda.cmake)

if(BITWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
