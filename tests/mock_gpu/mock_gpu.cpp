// A GPU played by the CPU. To LibTorch it is a device of its own, whose operators refuse tensors
// from elsewhere as CUDA's do. Its new memory is full of NaN, and its addresses fault on the host.
// Kernels run as loops. Opened as a Mac's, it has no kernels, no float64 and no mixed products.
//
//   MOCK_GPU_TURING   it lacks bfloat16
//   MOCK_GPU_SKIPS    the number of a kernel that does nothing
//   MOCK_GPU_MEMORY   the bytes that it says it has, and gives at most; 24 GiB by default
//   MOCK_GPU_LARGEST  the most bytes that it gives at once
//   MOCK_GPU_LOG      each launch gets a line on stderr
//   MOCK_GPU_HOLLOW   it fakes the arithmetic of wide matrices, so that their launches can be
//   counted

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "base/parallel.h"
#include "gpu/gpu.h"
#include "gpu/steps.h"
#include "model/torch.h"

namespace bitwright::gpu {
namespace {

constexpr auto kType = at::DeviceType::PrivateUse1;

at::Device mock() { return {kType, 0}; }

constexpr std::uintptr_t kDeviceBit = std::uintptr_t{1} << 54;  // beyond any address of the host
constexpr std::int64_t kNarrow = 256;  // the width of a run's own check, which is never faked

bool as_a_mac = false;
std::atomic<std::int64_t> bytes_in_use = 0;
thread_local bool in_operator = false;  // whose own copies are no launches

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

std::int64_t number_in(const char* variable, std::int64_t otherwise) {
  return is_set(variable) ? std::stoll(std::getenv(variable)) : otherwise;
}

std::int64_t capacity() { return number_in("MOCK_GPU_MEMORY", std::int64_t{24} << 30); }

void log_launch(std::string_view name) {
  if (!in_operator && is_set("MOCK_GPU_LOG")) fmt::print(stderr, "launch {}\n", name);
}

// Turns a device's address into the host's, and back.
template <class T>
T* flipped(T* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(address) ^ kDeviceBit);
}

template <class T>
T* on_host(T* address) {
  if (address == nullptr) return nullptr;
  TORCH_CHECK((reinterpret_cast<std::uintptr_t>(address) & kDeviceBit) != 0,
              "the GPU was given an address of the host");
  return flipped(address);
}

// A hollow run would spend most of its time on new pages, so it takes a freed block if one is about
// as large.
std::shared_ptr<void> reused_block(std::size_t bytes) {
  static std::mutex mutex;
  static std::multimap<std::size_t, std::shared_ptr<void>> blocks;
  const std::scoped_lock lock(mutex);
  for (auto at = blocks.lower_bound(bytes); at != blocks.end() && at->first <= 2 * bytes; ++at) {
    if (at->second.use_count() == 1) return at->second;
  }
  const std::shared_ptr<void> block(c10::alloc_cpu(bytes), c10::free_cpu);
  return blocks.emplace(bytes, std::shared_ptr<void>(block, flipped(block.get())))->second;
}

std::shared_ptr<void> allocate_pageable(int /*index*/, std::size_t bytes) {
  if (bytes >= 1 << 20 && is_set("MOCK_GPU_HOLLOW")) return reused_block(bytes);
  void* data = c10::alloc_cpu(bytes);
  std::memset(data, 0xFF, bytes);
  return {flipped(data), [](void* held) { c10::free_cpu(on_host(held)); }};
}

struct Memory : c10::Allocator {
  struct Block {
    std::shared_ptr<void> data;
    std::int64_t bytes;
  };

  c10::DataPtr allocate(std::size_t size) override {
    const auto bytes = static_cast<std::int64_t>(size);
    if (bytes == 0) return {nullptr, mock()};
    TORCH_CHECK_WITH(OutOfMemoryError,
                     bytes <= number_in("MOCK_GPU_LARGEST", capacity() - bytes_in_use),
                     "it is full");
    bytes_in_use += bytes;
    auto* block = new Block{allocate_pageable(0, size), bytes};
    return {block->data.get(), block, release, mock()};
  }
  static void release(void* held) {
    const std::unique_ptr<Block> block(static_cast<Block*>(held));
    bytes_in_use -= block->bytes;
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(on_host(to), on_host(from), bytes);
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
  return at::from_blob(on_host(tensor.data_ptr()), tensor.sizes(), tensor.strides(),
                       tensor.scalar_type());
}

at::ScalarType held_as(std::optional<at::ScalarType> type) {
  TORCH_CHECK(!as_a_mac || type != at::kDouble, "a Mac's GPU has no float64");
  return type.value_or(at::kFloat);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                     std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(
      sizes, strides, &memory(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), held_as(type));
}

Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(
      sizes, &memory(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), held_as(type), format);
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  log_launch("copy");
  exposed(to).copy_(exposed(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

// Leaves a deep product a few of its terms.
std::pair<Tensor, Tensor> shallow(const Tensor& a, const Tensor& b) {
  if (!is_set("MOCK_GPU_HOLLOW") || a.size(-1) <= kNarrow) return {a, b};
  return {a.narrow(-1, 0, 4), b.narrow(-2, 0, 4)};
}

Tensor mm_to(const Tensor& a, const Tensor& b, at::ScalarType type) {
  TORCH_CHECK(!as_a_mac && a.dtype() == b.dtype() && type == at::kFloat,
              "there is no such product");
  log_launch("aten::mm.dtype");
  const auto [left, right] = shallow(exposed(a), exposed(b));
  Tensor out = a.new_empty({a.size(0), b.size(1)}, type);
  exposed(out).addmm_(left.to(type), right.to(type), /*beta=*/0);
  return out;
}

// False if the operator must still run. A wide matrix is taken for its own factor, and the identity
// when it is solved against.
bool hollow_out(const std::string& name, torch::jit::Stack& stack, std::size_t count) {
  const std::span arguments = std::span(stack).last(count);
  const auto is_any = [&](auto... names) { return ((name == names) || ...); };
  if (is_any("aten::mm.out", "aten::bmm.out", "aten::addmm.out", "aten::baddbmm.out")) {
    const std::span pair = arguments.subspan(is_any("aten::mm.out", "aten::bmm.out") ? 0 : 1);
    std::tie(pair[0], pair[1]) = shallow(pair[0].toTensor(), pair[1].toTensor());
  }
  const bool factors = name == "aten::linalg_cholesky_ex.L";
  if (!(factors || name == "aten::linalg_solve_triangular") ||
      arguments[0].toTensor().size(-1) <= kNarrow)
    return false;
  const torch::jit::Stack results =
      factors ? torch::jit::Stack{arguments[3].toTensor().copy_(arguments[0].toTensor()),
                                  arguments[4].toTensor().zero_()}
              : torch::jit::Stack{arguments[1].toTensor().clone()};
  torch::jit::drop(stack, count);
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
}

// LibTorch's fallback copies every operand there and back. Results that have their size already can
// be computed where they lie. False if the operator is not of that kind.
bool run_in_place(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::span arguments = std::span(stack).last(schema.arguments().size());
  torch::jit::Stack results;
  torch::jit::Stack here;
  for (const c10::IValue& argument : arguments) {
    const c10::AliasInfo* alias = schema.arguments()[here.size()].alias_info();
    const bool is_tensor = argument.isTensor() && argument.toTensor().defined();
    if (is_tensor ? argument.toTensor().numel() == 0 : argument.isList() && !argument.isIntList())
      return false;
    if (alias != nullptr && alias->isWrite()) results.push_back(argument);
    here.push_back(is_tensor ? exposed(argument.toTensor()) : argument);
  }
  if (results.empty() || results.size() != schema.returns().size()) return false;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &here);
  torch::jit::drop(stack, arguments.size());
  stack.insert(stack.end(), results.begin(), results.end());
  return true;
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
  const std::string name = c10::toString(op.operator_name());
  log_launch(name);
  const auto leave =
      c10::make_scope_exit([was = std::exchange(in_operator, true)] { in_operator = was; });
  if (is_set("MOCK_GPU_HOLLOW") &&
      (hollow_out(name, *stack, op.schema().arguments().size()) || run_in_place(op, *stack)))
    return;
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

// Gives `rows` the host's addresses, and returns what it then points to.
std::vector<Member> expose(Rows& rows) {
  const auto each = [](auto*&... addresses) { ((addresses = on_host(addresses)), ...); };
  each(rows.members, rows.places, rows.target, rows.levels, rows.errors, rows.pull, rows.h_q,
       rows.h_1);
  const std::span places(rows.places + rows.tile * rows.count, rows.count);
  std::vector members(rows.members,
                      rows.members + std::ranges::max(places, {}, &Place::member).member + 1);
  for (Member& m : members) {
    each(m.words.values, m.weights, m.importance, m.shares, m.order, m.feedback, m.hessian, m.codes,
         m.decoded, m.scales, m.offsets, m.block_scales, m.block_offsets, m.overflow);
  }
  rows.members = members.data();
  return members;
}

// Weights that are off by less in a wider type, which is all that a plan needs, and codes that can
// be packed.
void fake_decode(const Rows& rows) {
  parallel_for(rows.count, [&](std::int64_t i) {
    rows.with_row(i, [](const Row& row) {
      const Member& m = row.member;
      const Levels& levels = m.storage.levels;
      const float steps = levels.kind == Levels::Kind::Table ? 2 : levels.high - levels.low;
      const std::int64_t first = row.index * row.cols;
      std::transform(m.weights + first, m.weights + first + row.cols, m.decoded + first,
                     [&](float weight) { return weight - weight / steps; });
      for (std::int64_t col = 0; m.words.count > 0 && col < row.cols; ++col)
        m.codes[first + col] = m.nearest.code(m.words.values[col % m.words.width]);
    });
  });
}

}  // namespace

Opened open(Kind kind, int /*index*/) {
  static Hooks hooks;
  if (!at::isPrivateUse1HooksRegistered()) {
    c10::register_privateuse1_backend("mock");
    at::RegisterPrivateUse1HooksInterface(&hooks);
    c10::SetAllocator(kType, &memory());
  }
  as_a_mac = kind == Kind::Mps;
  if (as_a_mac) return {.device = Device{.name = "mock:0"}};
  return {.device = Device{.name = "mock:0",
                           .bfloat16 = !is_set("MOCK_GPU_TURING"),
                           .memory = capacity(),
                           .allocate_pageable = allocate_pageable}};
}

bool has_kernels() { return !as_a_mac; }

// Backward, so that a call which leans on an earlier one is found out.
void launch(int /*device*/, const Step& step, std::int64_t count) {
  TORCH_CHECK(has_kernels(), "a Mac's GPU has no kernels");
  log_launch("kernel");
  if (std::cmp_equal(number_in("MOCK_GPU_SKIPS", -1), step.index())) return;
  std::visit(
      [&](auto kernel) {
        const std::vector<Member> members = expose(kernel.rows);
        if (is_set("MOCK_GPU_HOLLOW") && kernel.rows.cols > kNarrow) {
          if (std::holds_alternative<Decode>(step)) fake_decode(kernel.rows);
          return;
        }
        parallel_for_runs(count, 1 + count / 8, [&](std::int64_t first, std::int64_t end) {
          while (end > first) kernel(--end);
        });
      },
      step);
}

}  // namespace bitwright::gpu
