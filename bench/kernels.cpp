// Encoders run on one thread, beside ggml's. Products run on all, beside the machine's peak.

#include <benchmark/benchmark.h>
#include <ggml.h>

#include "base/parallel.h"
#include "codec/ggml.h"
#include "model/matmul.h"
#include "round/factor.h"

namespace bitwright {
namespace {

constexpr std::int64_t kRows = 256;
constexpr std::int64_t kCols = 1024;

void count(benchmark::State& state, const char* unit, double each) {
  state.counters[unit] = {each, benchmark::Counter::kIsIterationInvariantRate};
}

// Weights with heavy tails, and columns of unequal importance.
struct Sample {
  Sample() {
    at::manual_seed(0);
    weights = at::randn({kRows, kCols}) * at::randn({kRows, kCols}).mul(0.3).exp() * 0.02;
    importance = at::randn(kCols).exp();
  }

  [[nodiscard]] double weighted_error(const GgmlType& type,
                                      std::span<const std::byte> blocks) const {
    const Tensor decoded = at::empty_like(weights);
    decode_ggml(type, blocks, elements(decoded));
    return ((decoded - weights).square() * importance).sum().item<double>() /
           (weights.square() * importance).sum().item<double>();
  }

  Tensor weights;
  Tensor importance;
};

using Encoder = void (*)(const Codec&, const Sample&, std::span<std::byte>);

void encode_with_ggml(const Codec& codec, const Sample& sample, std::span<std::byte> blocks) {
  ggml_quantize_chunk(static_cast<enum ggml_type>(ggml_type(codec).id),
                      sample.weights.data_ptr<float>(), blocks.data(), 0, kRows, kCols,
                      sample.importance.data_ptr<float>());
}

void encode_with_search(const Codec& codec, const Sample& sample, std::span<std::byte> blocks) {
  pack_ggml(encode(codec, elements(sample.weights), kCols,
                   {.search = true, .importance = elements(sample.importance)}),
            blocks);
}

void time_encoder(benchmark::State& state, const Codec& codec, Encoder encoder) {
  set_thread_count(1);
  const Sample sample;
  std::vector<std::byte> blocks(ggml_type(codec).bytes(kRows * kCols));
  encoder(codec, sample, blocks);  // ggml builds its tables on first use
  while (state.KeepRunning()) encoder(codec, sample, blocks);
  count(state, "weights", kRows * kCols);
  state.counters["error"] = sample.weighted_error(ggml_type(codec), blocks);
}

void time_feedback(benchmark::State& state, const Codec& codec, bool refit) {
  set_thread_count(1);
  const Sample sample;
  const Tensor inputs = at::randn({4 * kCols, kCols});
  const InputFactor factor(product(inputs.t(), inputs), 4 * kCols);
  const EncodeOptions options = factor.options({.refit = refit}, {&codec, 1});
  while (state.KeepRunning())
    benchmark::DoNotOptimize(encode(codec, elements(sample.weights), kCols, options));
  count(state, "weights", kRows * kCols);
}

// Each thread repeats a product that stays in its cache, so that only arithmetic limits it.
void time_peak(benchmark::State& state, at::ScalarType type, int threads) {
  constexpr int kRepeats = 64;
  set_thread_count(threads);
  const std::int64_t side = state.range();
  const Tensor operands = at::randn({threads, 2, side, side}).to(type);
  const Tensor out = at::empty({threads, side, side});
  while (state.KeepRunning()) {
    parallel_for(threads, [&](std::int64_t i) {
      for (int k = 0; k < kRepeats; ++k) set_product(out[i], operands[i][0], operands[i][1]);
    });
  }
  count(state, "flops", 2 * std::pow(side, 3) * kRepeats * threads);
}

// A batch of tokens through a square matrix.
void time_product(benchmark::State& state, at::ScalarType type, int threads) {
  constexpr std::int64_t kTokens = 1024;
  set_thread_count(threads);
  const std::int64_t side = state.range();
  const Tensor x = at::randn({kTokens, side}).to(type);
  const Tensor weights = at::randn({side, side}).to(type);
  while (state.KeepRunning()) benchmark::DoNotOptimize(product(x, weights.t(), type));
  count(state, "flops", 2 * kTokens * std::pow(side, 2));
}

// Counts the operations of the triangle alone, as does the next.
void time_gram(benchmark::State& state, int threads) {
  constexpr std::int64_t kTokens = 1024;
  set_thread_count(threads);
  const Tensor x = at::randn({kTokens, state.range()}).to(fast_type(Device()));
  Gram gram(Context(), state.range());
  while (state.KeepRunning()) gram.add(x);
  count(state, "flops", kTokens * std::pow(state.range(), 2));
}

void time_factoring(benchmark::State& state, int threads) {
  set_thread_count(threads);
  const Tensor x = at::randn({state.range(), state.range()});
  const Tensor hessian = product(x.t(), x);
  while (state.KeepRunning())
    benchmark::DoNotOptimize(InputFactor(hessian.clone(), 1e4).informed());
  count(state, "flops", std::pow(state.range(), 3) / 3);
}

void register_all(int threads) {
  const auto add = [](const std::string& name, const auto&... call) {
    return benchmark::RegisterBenchmark(name, call...)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  };
  for (const Codec& codec : ggml_codecs()) {
    if (codec.plain) continue;
    add(codec.name + "/ggml", time_encoder, codec, encode_with_ggml);
    add(codec.name + "/search", time_encoder, codec, encode_with_search);
    add(codec.name + "/feedback", time_feedback, codec, false);
    if (codec.codebook == nullptr) add(codec.name + "/refit", time_feedback, codec, true);
  }
  for (const auto& [name, type] :
       {std::pair{"float32", at::kFloat}, {"fast", fast_type(Device())}}) {
    add(fmt::format("peak/{}", name), time_peak, type, threads)->Arg(192)->Arg(256)->Arg(384);
    add(fmt::format("product/{}", name), time_product, type, threads)->Arg(1024)->Arg(4096);
  }
  add("gram", time_gram, threads)->Arg(1024)->Arg(4096);
  add("factoring", time_factoring, threads)->Arg(1024)->Arg(4096);
}

}  // namespace
}  // namespace bitwright

int main(int count, char** words) {
  benchmark::Initialize(&count, words);
  if (benchmark::ReportUnrecognizedArguments(count, words)) return 2;
  bitwright::register_all(bitwright::thread_count());
  benchmark::RunSpecifiedBenchmarks();
}
