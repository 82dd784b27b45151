# What `make wheel` builds and repairs with. It then adds torch, without its dependencies.
name: bitwright-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.12.*
  - pip
