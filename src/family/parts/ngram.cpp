#include "family/parts/ngram.h"

#include <fmt/format.h>

#include <limits>
#include <set>

#include "base/json.h"

namespace bitwright {
namespace {

constexpr std::int64_t kMaxOrder = 8;
constexpr std::int64_t kMaxHashesOfAnOrder = 64;

bool is_prime(std::int64_t number) {
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

// Odd, and small enough that a product with any token fits 63 bits. The draws are SplitMix64's.
std::int64_t multiplier(std::uint64_t seed, std::uint64_t index, std::int64_t vocabulary) {
  std::uint64_t z = seed + 0x9E3779B97F4A7C15 * (index + 2);
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  const std::uint64_t half = std::numeric_limits<std::int64_t>::max() / vocabulary / 2;
  return static_cast<std::int64_t>(2 * ((z ^ z >> 31) % half) + 1);
}

std::int64_t read_end_of_text(const Config& config) {
  const bool several = config.json().value("eos_token_id", Json()).is_array();
  const auto ids = several ? config.counts("eos_token_id") : std::nullopt;
  if (ids && !ids->empty()) return ids->front();
  const auto id = several ? std::nullopt : config.count("eos_token_id", 0);
  if (!id) config.reject("ple_layer_ids needs an eos_token_id");
  return *id;
}

// Each hash's part of the table has the next prime as its size. `prime` is the last one used.
NgramMemory read_memory(const Config& config, const Architecture& model, std::uint64_t nth,
                        std::int64_t& prime) {
  const std::int64_t order = config.count("ngram_size", 2).value_or(3);
  const std::int64_t each = config.count("heads_per_ngram").value_or(8);
  if (order > kMaxOrder || each > kMaxHashesOfAnOrder)
    config.reject(fmt::format("the limits are an ngram_size of {} and {} heads_per_ngram",
                              kMaxOrder, kMaxHashesOfAnOrder));
  const std::int64_t hashes = (order - 1) * each;
  const std::int64_t recalled = config.count("ple_embed_dim").value_or(model.hidden);
  if (recalled % hashes != 0)
    config.reject(fmt::format("ple_embed_dim must be a multiple of the {} hashes", hashes));
  NgramMemory memory{.width = recalled / hashes,
                     .taps = config.count("ple_conv_kernel_size").value_or(4),
                     .end_of_text = read_end_of_text(config)};
  if (memory.end_of_text >= model.vocabulary) config.reject("eos_token_id is beyond vocab_size");
  const std::uint64_t seed = config.count("seed", 0).value_or(1234) + 10007 * nth;
  for (std::int64_t back = 0; back < order; ++back)
    memory.multipliers.push_back(multiplier(seed, back, model.vocabulary));
  for (std::int64_t hash = 0; hash < hashes; ++hash) {
    while (!is_prime(++prime)) {
    }
    memory.offsets.push_back(memory.rows);
    memory.sizes.push_back(prime);
    memory.rows += prime;
  }
  const std::int64_t step = config.count("make_ngram_vocab_size_divisible_by").value_or(128);
  memory.rows = (memory.rows + step - 1) / step * step;
  return memory;
}

}  // namespace

void add_ngram_memories(const Config& config, Blueprint& blueprint) {
  expect_absent(config, {"ple_storage"});
  Architecture& model = blueprint.architecture;
  const auto listed = config.counts("ple_layer_ids").value_or(std::vector<std::int64_t>{});
  std::int64_t prime = config.count("ngram_vocab_size_base").value_or(20'000'000) - 1;
  std::uint64_t nth = 0;
  for (const std::int64_t id : std::set(listed.begin(), listed.end())) {
    const int layer = static_cast<int>(id) - 1;
    if (layer < 0 || layer >= model.layers || model.find<DeltaRule>(layer) == nullptr)
      config.reject(fmt::format("ple_layer_ids has {}, which is no layer of linear attention", id));
    model.stack[layer].front().memory = read_memory(config, model, nth++, prime);
    blueprint.layers[layer].insert(blueprint.layers[layer].end(),
                                   {{"ple.key_proj", {Kind::NgramKey}},
                                    {"ple.value_proj", {Kind::NgramValue}},
                                    {"ple.norm_key", {Kind::NgramKeyNorm}},
                                    {"ple.norm_query", {Kind::NgramQueryNorm}},
                                    {"ple.norm_conv", {Kind::NgramOutputNorm}},
                                    {"ple.conv1d", {Kind::NgramConvolution}}});
  }
  blueprint.ngram_hashes = "ple.ple_embedding";
  blueprint.ngram_table = "ple.ple_embedding.ngram_embedding";
}

}  // namespace bitwright
