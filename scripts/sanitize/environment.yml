# Clang, for its sanitizers and libFuzzer.
name: bitwright-sanitize
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx =22
  - compiler-rt =22
  - llvm-openmp
