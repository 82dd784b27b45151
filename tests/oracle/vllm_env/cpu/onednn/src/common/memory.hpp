// vLLM includes two of oneDNN's private headers, to swap a buffer without a call into the library.
// These do the same through the public interface, so that a packaged oneDNN serves.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "memory_desc.hpp"

namespace dnnl::impl {
struct memory_storage_t {
  void set_data_handle(void* data) {
    error::wrap_c_api(dnnl_memory_set_data_handle(reinterpret_cast<dnnl_memory_t>(this), data),
                      "could not set a buffer");
  }
};
}  // namespace dnnl::impl

struct dnnl_memory {
  auto* memory_storage() { return reinterpret_cast<dnnl::impl::memory_storage_t*>(this); }
  const dnnl_memory_desc* md() const {
    static dnnl_memory_desc unread;
    return &unread;
  }
};
