#pragma once

/// Marks code that both the CPU and the CUDA kernels run.
#ifdef __CUDACC__
#define BITWRIGHT_HOST_DEVICE __host__ __device__ inline
#else
#define BITWRIGHT_HOST_DEVICE inline
#endif
