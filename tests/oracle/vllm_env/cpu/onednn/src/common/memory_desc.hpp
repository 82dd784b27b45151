// vLLM writes each batch's shape here. Nothing need read it: the primitive for a batch is made
// for that shape, and goes by its own descriptors.
#pragma once

#include <oneapi/dnnl/dnnl.h>

struct dnnl_memory_desc {
  dnnl_dims_t dims;
  struct {
    struct {
      dnnl_dims_t strides;
    } blocking;
  } format_desc;
};
