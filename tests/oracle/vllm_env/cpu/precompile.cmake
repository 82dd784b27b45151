# Most of the time that a kernel takes to compile would go to PyTorch's headers.
cmake_language(DEFER CALL target_precompile_headers "${KERNELS}" PRIVATE <torch/all.h>)
