find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(dnnl REQUIRED)
find_package(fmt REQUIRED)
# ggml's own package would also link its backends.
find_library(GGML_BASE_LIBRARY ggml-base REQUIRED)
find_path(GGML_INCLUDE_DIR ggml.h REQUIRED)
add_library(ggml::base INTERFACE IMPORTED)
target_link_libraries(ggml::base INTERFACE ${GGML_BASE_LIBRARY})
target_include_directories(ggml::base INTERFACE ${GGML_INCLUDE_DIR})
include(cmake/highway.cmake)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
# A SentencePiece model is a protocol buffer, and only that tells user-defined pieces from others.
pkg_check_modules(sentencepiece REQUIRED IMPORTED_TARGET sentencepiece protobuf-lite)
get_target_property(libraries PkgConfig::sentencepiece INTERFACE_LINK_LIBRARIES)
list(FILTER libraries EXCLUDE REGEX sentencepiece_train)  # which the wheel would have to carry
set_target_properties(PkgConfig::sentencepiece PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
find_package(yaml-cpp REQUIRED)

# TorchConfig.cmake sets global flags and pulls in protobuf; two libraries are all that is needed.
add_library(Torch::cpu INTERFACE IMPORTED)
if(BITWRIGHT_PYTORCH)
  set(torch_place PATHS ${BITWRIGHT_PYTORCH}/lib NO_DEFAULT_PATH)
  # PyTorch also brings headers of oneDNN, fmt and protobuf, which must not hide those that we link.
  set(TORCH_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include/pytorch)
  file(MAKE_DIRECTORY ${TORCH_INCLUDE_DIR})
  foreach(folder ATen c10 caffe2 torch)
    file(CREATE_LINK ${BITWRIGHT_PYTORCH}/include/${folder} ${TORCH_INCLUDE_DIR}/${folder} SYMBOLIC)
  endforeach()
  # The build environment has a LibTorch under the same names.
  add_link_options(LINKER:-rpath,${BITWRIGHT_PYTORCH}/lib)
  if(LINUX)
    add_link_options(LINKER:--allow-shlib-undefined)  # CUDA's libraries need not be here
  endif()
  set_source_files_properties(
    src/pipeline/forecast/memory_need.cpp PROPERTIES COMPILE_DEFINITIONS BITWRIGHT_PYTORCH)
else()
  find_path(TORCH_INCLUDE_DIR ATen/ATen.h NO_CACHE REQUIRED)
endif()
find_library(TORCH_CPU_LIBRARY torch_cpu ${torch_place} NO_CACHE REQUIRED)
find_library(C10_LIBRARY c10 ${torch_place} NO_CACHE REQUIRED)
target_link_libraries(Torch::cpu INTERFACE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
target_include_directories(
  Torch::cpu INTERFACE ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
