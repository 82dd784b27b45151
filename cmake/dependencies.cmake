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
find_package(hwy REQUIRED)
# The kernels keep vectors in structs, which scalable targets forbid, and gain nothing from the
# variants of AVX-512, SSE and NEON, which would only lengthen the build.
set(unused_targets
    HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2 HWY_NEON HWY_NEON_BF16
    HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128 HWY_RVV)
list(JOIN unused_targets "|" unused_targets)
target_compile_definitions(hwy::hwy INTERFACE "HWY_DISABLED_TARGETS=(${unused_targets})")
find_package(MPI REQUIRED COMPONENTS C)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

# TorchConfig.cmake sets global flags and pulls in protobuf; two libraries are all that is needed.
set(torch_place)
if(BITWRIGHT_CUDA_TORCH)
  set(torch_place PATHS ${BITWRIGHT_CUDA_TORCH} PATH_SUFFIXES lib include NO_DEFAULT_PATH)
  # The build environment has a LibTorch under the same names, and MPI's flags point there.
  add_link_options(-Wl,-rpath,${BITWRIGHT_CUDA_TORCH}/lib)
endif()
find_library(TORCH_CPU_LIBRARY torch_cpu ${torch_place} NO_CACHE REQUIRED)
find_library(C10_LIBRARY c10 ${torch_place} NO_CACHE REQUIRED)
find_path(TORCH_INCLUDE_DIR ATen/ATen.h ${torch_place} NO_CACHE REQUIRED)
add_library(Torch::cpu INTERFACE IMPORTED)
target_link_libraries(Torch::cpu INTERFACE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
target_include_directories(
  Torch::cpu INTERFACE ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
