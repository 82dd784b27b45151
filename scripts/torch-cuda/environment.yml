# Holds the PyTorch whose LibTorch `make build CUDA=1` uses, unless TORCH names another.
name: bitwright-torch-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.12.*
  - pip
