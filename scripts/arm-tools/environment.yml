# What `make test-arm` runs on this machine.
name: bitwright-arm-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_linux-aarch64 =15
  - sysroot_linux-aarch64 >=2.28
  - qemu-execve-aarch64
