# What compiles the CUDA kernels. Linux only.
name: bitwright-nvcc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version 13.0.*
  - cuda-nvcc-impl
  - cuda-cudart-static
