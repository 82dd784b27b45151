#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>

#include <mutex>
#include <set>

#include "model/backward.h"
#include "model/machine.h"

namespace bitwright {
namespace {

constexpr std::int64_t kHidden = 128;

/// Takes the place of LibTorch's allocator. It lasts, as tensors may outlive a test.
class CountingAllocator : public c10::Allocator {
 public:
  static CountingAllocator& installed() {
    static auto* const counter = new CountingAllocator;
    c10::SetCPUAllocator(counter, /*priority=*/1);
    return *counter;
  }

  /// The most that `body` holds at once.
  double peak_of(const std::function<void()>& body) {
    const std::size_t before = peak_ = held_;
    body();
    return static_cast<double>(peak_ - before);
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = new Block{c10::GetDefaultCPUAllocator()->allocate(bytes), bytes, this};
    const std::scoped_lock lock(mutex_);
    peak_ = std::max(peak_, held_ += bytes);
    return {block->data.get(), block, release, at::kCPU};
  }

  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  struct Block {
    c10::DataPtr data;
    std::size_t bytes;
    CountingAllocator* owner;
  };

  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    const std::scoped_lock lock(block->owner->mutex_);
    block->owner->held_ -= block->bytes;
  }

  std::mutex mutex_;
  std::size_t held_ = 0;
  std::size_t peak_ = 0;
};

/// Every tensor that a mixer has a shape for, less those that its settings leave out.
class WeightsOf : public Weights {
 public:
  explicit WeightsOf(Mixer mixer) : mixer_(std::move(mixer)) {}

  [[nodiscard]] bool has(Role role) const override {
    const auto* attention = std::get_if<Attention>(&mixer_);
    if (role.kind == Kind::AttentionGate)
      return !role.bias && attention != nullptr && attention->gate > Attention::Gate::InQuery;
    return !role.bias && role.kind != Kind::LatentUp && shape(role).size() > 0;
  }

  [[nodiscard]] Shape shape(Role role) const override {
    const auto of = [&](const auto& mixer) { return mixer.shape(role.kind, kHidden); };
    return std::visit(of, mixer_).value_or(Shape{});
  }

  void read(Role /*role*/, std::int64_t /*first_row*/, std::span<float> values) const override {
    std::ranges::fill(values, 0.01F);
  }

 private:
  Mixer mixer_;
};

std::vector<Mixer> mixers() {
  using enum Attention::Norms;
  const Rope rope{.theta = 1e4};
  std::vector<Mixer> all{
      LatentAttention{4, 64, 96, 32, 16, 32, 0.1, rope},
      LatentAttention{4, 128, 0, 16, 16, 64, 0.1, rope},
      DeltaRule{1, 2, 128, 128, 4},
      DeltaRule{4, 4, 32, 64, 4},
      ShortConvolution{kHidden, 3},
      Mamba{4, 64, 1, 128, 4},
      Mamba{8, 32, 4, 64, 4},
      Mlp{512},
      Mlp{64},
      Mlp{512, Activation::SquaredRelu},
      Mlp{512, Activation::ClampedSwiglu},
      LayerInput{32},
  };
  for (const auto& [norms, gate] : {std::pair{None, Attention::Gate::None},
                                    {ByHead, Attention::Gate::InQuery},
                                    {Whole, Attention::Gate::None},
                                    {AfterRope, Attention::Gate::Softplus}}) {
    for (const std::int64_t kv_heads : {1, 4}) {
      all.emplace_back(Attention{.heads = 4,
                                 .kv_heads = kv_heads,
                                 .width = 64,
                                 .scale = 0.1,
                                 .rope = rope,
                                 .norms = norms,
                                 .gate = gate});
    }
  }
  return all;
}

struct Peaks {
  double forward = 0;
  double backward = 0;
};

// In bytes a token.
Peaks measure(const Mixer& mixer, at::ScalarType type) {
  CountingAllocator& allocator = CountingAllocator::installed();
  const Context context;
  const Architecture architecture{.hidden = kHidden, .norm_epsilon = 1e-5};
  const WeightsOf weights(mixer);
  const Model model{context, architecture, weights, type};
  const Windows text{128, std::vector<std::int32_t>(1024)};
  const Tokens tokens(context, text);
  const Path path{.mixer = mixer};
  const Branch branch = path.first_branch(weights);
  const LoadedBranch loaded(model, branch, read_parameters(model, branch));
  Stream input{.values = at::randn({tokens.size(), kHidden})};
  Stream gradient{.values = at::randn({tokens.size(), kHidden})};
  if (branch.takes) {
    input.sides[*branch.takes] = at::randn({tokens.size(), 32}).to(type);
    gradient.sides[*branch.takes] = at::zeros({tokens.size(), 32}, type);
  }
  BackwardPass pass(model, path, tokens, input, gradient.values, gradient);
  const Batch& batch = tokens.batches.front();
  Tap tap;
  const auto count = static_cast<double>(batch.count);
  return {allocator.peak_of([&] { mix(loaded, pass.normed(), input.sides, batch, tap); }) / count,
          allocator.peak_of([&] { pass.trace(loaded, batch); }) / count};
}

TEST(WorkingSet, BoundsWhatEachMixerAllocatesAndIsNotFarAbove) {
  const ThreadScope one(1);  // each thread has a strip of scores, which the forecast adds
  std::set<std::size_t> tried;
  for (const Mixer& mixer : mixers()) {
    tried.insert(mixer.index());
    const WorkingSet work = std::visit([](const auto& own) { return own.work(kHidden); }, mixer);
    for (const auto& [type, bytes] : {std::pair{at::kFloat, 4}, {at::kBFloat16, 2}}) {
      SCOPED_TRACE(testing::Message() << "mixer " << mixer.index() << " in " << type);
      const auto stated = static_cast<double>(bytes * work.values + 4 * work.floats);
      const Peaks peaks = measure(mixer, type);
      EXPECT_LE(peaks.backward, stated);
      EXPECT_GE(peaks.backward, 0.5 * stated);
      EXPECT_LE(peaks.forward, 0.5 * stated);
    }
  }
  EXPECT_EQ(tried.size(), std::variant_size_v<Mixer>);
}

}  // namespace
}  // namespace bitwright
