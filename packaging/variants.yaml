# The compilers and the oldest system that the package is for.
c_compiler_version:
  - if: linux
    then: "15"
    else: "20"
cxx_compiler_version:
  - if: linux
    then: "15"
    else: "20"
c_stdlib:
  - if: linux
    then: sysroot
    else: macosx_deployment_target
c_stdlib_version:
  - if: linux
    then: "2.28"
    else: "14.0"
