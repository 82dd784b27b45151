find_package(hwy REQUIRED)
# The kernels keep vectors in structs, which scalable targets forbid, and gain nothing from the
# variants of AVX-512, SSE and NEON, which would only lengthen the build.
set(unused_targets
    HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2 HWY_NEON HWY_NEON_BF16
    HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128 HWY_RVV)
list(JOIN unused_targets "|" unused_targets)
target_compile_definitions(hwy::hwy INTERFACE "HWY_DISABLED_TARGETS=(${unused_targets})")
