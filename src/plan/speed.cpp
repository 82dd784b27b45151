#include "plan/speed.h"

#include <algorithm>
#include <array>

#include "codec/ggml.h"

namespace bitwright {
namespace {

using ByPhase = std::array<double, 2>;

// The CPUs' are picoseconds for each weight, from bench/prices.py on two cores of Zen 5. Metal's
// are tokens a second, from the table in llama-quantize's manual, for the preset that has most of
// that type; a type with no such preset has its neighbours'.
struct Prices {
  std::string_view type;
  ByPhase avx2;
  ByPhase avx512;
  ByPhase metal_rates;
};

// clang-format off
constexpr auto kPrices = std::to_array<Prices>({
    {"IQ1_S",    { 6.1, 30.9}, { 2.7, 30.4}, {859, 79.7}},
    {"IQ1_M",    { 6.3, 28.6}, { 3.0, 26.9}, {848, 72.9}},
    {"IQ2_XXS",  { 6.0, 33.2}, { 2.7, 34.4}, {852, 79.9}},
    {"IQ2_XS",   { 6.2, 38.1}, { 3.0, 38.4}, {827, 78.0}},
    {"IQ2_S",    { 6.1, 33.9}, { 3.0, 31.1}, {788, 74.4}},
    {"Q2_0",     {16.8, 23.2}, {11.8, 17.6}, {799, 90.0}},
    {"Q2_K",     { 6.2, 14.4}, { 5.7, 12.9}, {799, 90.0}},
    {"IQ3_XXS",  { 6.0, 38.4}, { 2.7, 38.9}, {814, 74.0}},
    {"IQ3_S",    { 6.0, 52.3}, { 2.7, 59.2}, {799, 69.3}},
    {"Q3_K",     { 6.1, 25.3}, { 2.9, 23.4}, {752, 69.8}},
    {"MXFP4",    { 8.6, 15.6}, { 3.9, 14.4}, {806, 76.6}},
    {"NVFP4",    {21.8, 28.2}, {22.4, 30.0}, {806, 76.6}},
    {"IQ4_XS",   { 6.7, 22.2}, { 2.6, 22.7}, {772, 77.5}},
    {"IQ4_NL",   { 8.6, 14.6}, { 3.7, 13.5}, {806, 76.6}},
    {"Q4_0",     { 8.6, 14.2}, { 3.7, 12.8}, {806, 76.6}},
    {"Q4_K",     { 8.5, 14.4}, { 4.2, 14.0}, {819, 76.7}},
    {"Q4_1",     {16.2, 23.7}, {17.0, 25.3}, {819, 73.0}},
    {"Q5_K",     { 6.0, 23.6}, { 2.9, 23.1}, {753, 69.5}},
    {"Q5_0",     {14.2, 26.4}, { 9.2, 22.2}, {753, 69.5}},
    {"Q5_1",     {19.1, 25.2}, {17.3, 23.5}, {753, 64.0}},
    {"Q6_K",     { 6.3, 21.8}, { 2.9, 21.1}, {812, 58.7}},
    {"Q8_0",     { 9.2, 24.4}, { 7.0, 23.2}, {865, 50.9}},
    {"bf16",     {11.2, 39.3}, { 3.7, 33.9}, {923, 29.2}},
    {"f16",      { 9.3, 42.5}, { 6.6, 36.8}, {923, 29.2}},
    {"f32",      {10.3, 60.8}, { 8.2, 55.3}, {923, 14.6}},
});
// clang-format on

// From the kernels' design, and not from a measurement. A prompt takes the same integer products
// for every type that has them, and a third longer through floats. Generation waits for memory, and
// for a fixed part that is worth about a bit for each weight, or two with a codebook to look up.
double cuda_price(const Codec& codec, Phase phase) {
  if (phase == Phase::Prompt) return codec.plain || codec.name == "IQ1_M" ? 1.3 : 1;
  const GgmlType& type = ggml_type(codec);
  return 8.0 * type.block_bytes / type.block + (codec.codebook != nullptr ? 2 : 1);
}

double price_of(Clock clock, std::string_view type) {
  const Codec* known = find_ggml_codec(type);
  const Codec& codec = known != nullptr ? *known : *find_ggml_codec("f32");
  if (clock.machine == Machine::Cuda) return cuda_price(codec, clock.phase);
  const Prices& prices =
      kPrices.at(std::ranges::find(kPrices, codec.name, &Prices::type) - kPrices.begin());
  const auto phase = static_cast<std::size_t>(clock.phase);
  if (clock.machine == Machine::Metal) return 1 / prices.metal_rates[phase];
  return (clock.machine == Machine::Avx2 ? prices.avx2 : prices.avx512)[phase];
}

}  // namespace

std::vector<Clock> clocks_of(Backend backend) {
  std::vector<Clock> clocks;
  for (const Phase phase : {Phase::Prompt, Phase::Generation}) {
    if (backend == Backend::Cpu) clocks.push_back({Machine::Avx2, phase});
    clocks.push_back({backend == Backend::Cpu ? Machine::Avx512 : machine_of(backend), phase});
  }
  return clocks;
}

Machine machine_of(Backend backend) {
  if (backend != Backend::Cpu) return backend == Backend::Cuda ? Machine::Cuda : Machine::Metal;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vnni")) return Machine::Avx512;
#endif
  return Machine::Avx2;
}

std::string_view machine_name(Machine machine) {
  constexpr std::array kNames{"a CPU with AVX2", "a CPU with AVX-512", "CUDA", "Metal"};
  return kNames.at(static_cast<std::size_t>(machine));
}

double time_of(Clock clock, const CostUnit& unit, std::string_view type) {
  const Uses uses = unit.uses.value_or(Uses{});
  return (clock.phase == Phase::Prompt ? uses.prompt : uses.generation) *
         static_cast<double>(unit.parameters) * price_of(clock, type);
}

double time_of(Clock clock, const CostTable& table, std::span<const std::string> types) {
  double time = 0;
  for (std::size_t unit = 0; unit < types.size(); ++unit)
    time += time_of(clock, table.units[unit], types[unit]);
  return time;
}

std::vector<std::string> chosen_types(const CostTable& table, const Choice& choice) {
  std::vector<std::string> types;
  types.reserve(choice.size());
  for (std::size_t unit = 0; unit < choice.size(); ++unit)
    types.push_back(table.units[unit].options[choice[unit]].type);
  return types;
}

}  // namespace bitwright
