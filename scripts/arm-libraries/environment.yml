# What `make test-arm` links, installed for linux-aarch64.
name: bitwright-arm-libraries
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libhwy >=1.2,<2
  - fmt >=11
