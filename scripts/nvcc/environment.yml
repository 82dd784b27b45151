# What compiles the CUDA kernels. Linux only. CUDA 12 serves a torch for 12 and one for 13 alike, and
# takes no GCC after 14.
name: bitwright-nvcc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version 12.9.*
  - cuda-nvcc-impl
  - cuda-cudart-static
  - gxx 14.*
