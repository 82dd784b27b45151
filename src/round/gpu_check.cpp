#include "round/gpu_check.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include "codec/compressed.h"
#include "codec/ggml.h"
#include "codec/mlx_affine.h"
#include "round/factor.h"
#include "round/round_tensor.h"

namespace bitwright {
namespace {

constexpr std::int64_t kRows = 48;
constexpr std::int64_t kCols = 256;
constexpr double kTokens = 1e5;

std::vector<Codec> codecs_of(Breadth breadth) {
  if (breadth == Breadth::EveryKernel) {
    return {*find_ggml_codec("Q4_K"), *find_ggml_codec("IQ2_XXS"),
            fp8_codec(0, 1, FloatType::F32, InputKind::Float)};
  }
  std::vector<Codec> codecs = compressed_codecs(FloatType::BF16);
  std::ranges::copy_if(ggml_codecs(), std::back_inserter(codecs),
                       [](const Codec& codec) { return !codec.plain; });
  for (const int bits : kMlxWidths) {
    for (const int group : kMlxGroups)
      codecs.push_back(mlx_affine_codec(bits, group, FloatType::BF16));
  }
  return codecs;
}

std::vector<std::string> kernels_of(const Codec& codec, const EncodeOptions& options) {
  if (codec.codebook != nullptr) return {"Aim", "FitGrids", "FitBlocks", "SweepWords", "Decode"};
  std::vector<std::string> names{"Aim", options.columns != nullptr ? "Sweep" : "RoundPlainly",
                                 "Decode"};
  if (codec.group_rows == 1) names.insert(names.end(), {"FitGrids", "StoreGrids"});
  if (codec.has_block_scales()) names.emplace_back("FitBlocks");
  if (options.refit) names.emplace_back("Refit");
  if (options.refit && codec.group == 0 && codec.group_rows == 1) names.emplace_back("RefitRows");
  return names;
}

// Both what would be written and what the sweep goes on with must match.
double rows_alike(const Tensor& expected, const RoundedTensor& found) {
  if (found.refusal) return 0;
  const Tensor written = at::empty_like(expected);
  decode(found.quantized, elements(written));
  const auto same = [&](const Tensor& x) { return x.cpu().isclose(expected, 1e-5, 1e-6).all(1); };
  return (same(written) & same(found.on_gpu)).to(at::kFloat).mean().item<double>();
}

}  // namespace

std::vector<Agreement> compare_with_cpu(const Device& gpu, Breadth breadth) {
  const at::Device device(gpu.name);
  const at::Generator random = at::detail::createCPUGenerator(1);
  const Tensor weights = at::randn({kRows, kCols}, random);
  const Tensor mixing =
      at::randn({kCols, kCols}, random) * at::arange(1, kCols + 1).to(at::kFloat).pow(-0.7);
  const Tensor hessian = mixing.mm(mixing.t());
  const InputFactor there(hessian.to(device), kTokens);
  const InputFactor here(hessian, kTokens);

  using Way = std::pair<const char*, Method>;
  std::vector<Agreement> results;
  for (const Codec& codec : codecs_of(breadth)) {
    for (const auto& [name, method] : {Way{"nearest", {.rounding = Rounding::Nearest}},
                                       Way{"search", {.rounding = Rounding::Search}},
                                       Way{"gptq", {}}, Way{"gptq and refit", {.refit = true}}}) {
      const std::array jobs{
          RoundJob{codec, weights.to(device), there.options(method, {&codec, 1})}};
      const Tensor expected = rounded_values(codec, weights, here.options(method, {&codec, 1}));
      results.push_back({.type = codec.name,
                         .rounding = name,
                         .kernels = kernels_of(codec, jobs.front().options),
                         .rows_alike = rows_alike(expected, round_tensors(jobs).front())});
    }
  }
  return results;
}

std::string obstacle_to_using(const Device& gpu) {
  if (at::Device(gpu.name).is_mps())
    return at::hasMPS() ? "" : "the installed torch cannot use this Mac's GPU";
  if (!at::Device(gpu.name).is_cuda() || at::hasCUDA()) return {};
  const long version = at::detail::getCUDAHooks().versionCUDART();
  return fmt::format("the installed torch is for CUDA {}.{}, which this driver cannot run",
                     version / 1000, version % 1000 / 10);
}

}  // namespace bitwright
