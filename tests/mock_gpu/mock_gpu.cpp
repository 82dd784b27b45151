// A GPU played by the CPU. To LibTorch it is a device of its own, whose operators refuse tensors
// from elsewhere as CUDA's do, and whose new memory is full of NaN. Kernels run as loops.
// With MOCK_GPU_TURING it lacks bfloat16. MOCK_GPU_SKIPS is the number of a kernel that does
// nothing, and MOCK_GPU_LARGEST the most bytes that it gives at once.

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <cstdlib>
#include <cstring>

#include "gpu/gpu.h"
#include "gpu/steps.h"
#include "model/torch.h"

namespace bitwright::gpu {
namespace {

constexpr auto kType = at::DeviceType::PrivateUse1;

at::Device mock() { return {kType, 0}; }

struct Memory : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    const char* most = std::getenv("MOCK_GPU_LARGEST");
    TORCH_CHECK_WITH(OutOfMemoryError, most == nullptr || bytes <= std::stoull(most), "it is full");
    void* data = c10::alloc_cpu(bytes);
    if (bytes > 0) std::memset(data, 0xFF, bytes);
    return {data, data, c10::free_cpu, mock()};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

Memory& memory() {
  static Memory instance;
  return instance;
}

struct Guard : c10::impl::NoOpDeviceGuardImpl<kType> {
  at::Device exchangeDevice(at::Device /*device*/) const override { return mock(); }
  at::Device getDevice() const override { return mock(); }
  at::Stream getStream(at::Device /*device*/) const noexcept override {
    return at::Stream(at::Stream::DEFAULT, mock());
  }
  at::Stream getDefaultStream(at::Device device) const override { return getStream(device); }
  at::Stream exchangeStream(at::Stream stream) const noexcept override { return stream; }
  void record(void** /*event*/, const at::Stream& /*stream*/, at::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const at::Stream& /*stream*/) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(at::DeviceIndex /*index*/) const override { return true; }
};

// The same memory, as a tensor of the CPU.
Tensor exposed(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                     std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &memory(),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           type.value_or(at::kFloat));
}

Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &memory(),
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   type.value_or(at::kFloat), format);
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  exposed(to).copy_(exposed(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

// Only CUDA has this product.
Tensor mm_to(const Tensor& a, const Tensor& b, at::ScalarType type) {
  TORCH_CHECK(a.dtype() == b.dtype() && type == at::kFloat, "CUDA has no such product");
  return a.to(type).mm(b.to(type));
}

void on_the_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto check = [&](const Tensor& tensor) {
    TORCH_CHECK(!tensor.defined() || !tensor.is_cpu() || tensor.dim() == 0, op.schema().name(),
                " was given tensors of two devices");
  };
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (argument.isTensor()) check(argument.toTensor());
    if (argument.isTensorList()) std::ranges::for_each(argument.toTensorVector(), check);
  }
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

// These touch no element, so the CPU's own kernels serve.
void as_a_view(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("mm.dtype", mm_to);
  for (const char* name : {"as_strided", "view", "_reshape_alias", "unfold", "resize_"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&as_a_view>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&on_the_cpu>());
}

}  // namespace

Opened open(int /*index*/) {
  static Hooks hooks;
  if (!at::isPrivateUse1HooksRegistered()) {
    c10::register_privateuse1_backend("mock");
    at::RegisterPrivateUse1HooksInterface(&hooks);
    c10::SetAllocator(kType, &memory());
  }
  return {.device =
              Device{.name = "mock:0", .bfloat16 = std::getenv("MOCK_GPU_TURING") == nullptr}};
}

// Backward, so that a thread which leans on an earlier one is found out.
void launch(int /*device*/, const Step& step, std::int64_t threads) {
  const char* broken = std::getenv("MOCK_GPU_SKIPS");
  if (broken != nullptr && std::to_string(step.index()) == broken) return;
  std::visit(
      [&](const auto& kernel) {
        for (std::int64_t i = threads - 1; i >= 0; --i) kernel(i);
      },
      step);
}

}  // namespace bitwright::gpu
