#include "family/parts/mamba.h"

namespace bitwright {
namespace {

constexpr std::int64_t kMaxMambaSize = 1 << 14;
constexpr double kNoLimit = 1e30;

void place(const Source& source, Role role, Place& place) {
  if (role.kind == Kind::Decay || role.kind == Kind::Skip) place.slices = source.shape(role).size();
  if (role.kind == Kind::MixerNorm) place.slices = source.architecture().find<Mamba>()->groups;
}

// transformers saves an infinity as an object.
bool is_open(const Json& limit) {
  if (!limit.is_array() || limit.size() != 2 || limit[0] != 0) return false;
  return limit[1].is_number() ? limit[1] >= kNoLimit : limit[1] == Json{{"__float__", "Infinity"}};
}

}  // namespace

void check_mamba(const Config& config, const Mamba& mamba) {
  if (std::max({mamba.heads, mamba.width, mamba.state, mamba.taps}) > kMaxMambaSize)
    config.reject(
        fmt::format("a size of the Mamba layers is above the limit of {}", kMaxMambaSize));
  if (mamba.heads % mamba.groups != 0)
    config.reject(
        fmt::format("{} groups do not divide {} heads of Mamba", mamba.groups, mamba.heads));
  expect_flag(config, "mamba_proj_bias", false);
  for (const char* key : {"time_step_limit", "mamba_dt_limit"}) {
    if (const Json limit = config.json().value(key, Json()); !limit.is_null() && !is_open(limit))
      config.reject(fmt::format("a {} other than [0, Infinity] is not supported", key));
  }
}

Sublayer mamba_sublayer(const Mamba& mamba, std::string_view parent, bool convolution_bias) {
  Modules modules{{"in_proj", {Kind::MixerInput}},
                  {"conv1d", {Kind::Convolution}, convolution_bias},
                  {"A_log", {Kind::Decay}},
                  {"dt_bias", {Kind::Step}},
                  {"D", {Kind::Skip}},
                  {"norm", {Kind::MixerNorm}},
                  {"out_proj", {Kind::MixerOutput}}};
  for (Module& module : modules) module.name = fmt::format("{}.{}", parent, module.name);
  return mixer_sublayer(mamba, modules);
}

// llama.cpp adds the convolution's bias whether it is there or not.
void add_mamba(gguf::Graph& graph, const Source& source) {
  const Architecture& model = source.architecture();
  graph.place = place;
  graph.marks_attention = true;
  graph.biases.insert(Kind::Convolution);
  graph.require(model.find<Mamba>() != nullptr, "a model without Mamba layers");
  for (int layer = 0; layer < model.layers; ++layer) {
    const auto* mamba = model.find<Mamba>(layer);
    if (mamba == nullptr) continue;
    if (mamba->channels() % mamba->state != 0) graph.since = gguf::Release::Newer;
    if (source.has(bias_of({layer, Kind::Convolution}))) continue;
    graph.constants.push_back(
        {fmt::format("blk.{}.ssm_conv1d.bias", layer), std::vector<float>(mamba->convolved())});
  }
}

void add_mamba_keys(gguf::Keys& keys) {
  const Mamba& mamba = *keys.model.find<Mamba>();
  keys.count("ssm.conv_kernel", mamba.taps);
  keys.count("ssm.inner_size", mamba.channels());
  keys.count("ssm.state_size", mamba.state);
  keys.count("ssm.time_step_rank", mamba.heads);
  keys.count("ssm.group_count", mamba.groups);
}

const Mamba& set_mamba(mlx::Draft& draft) {
  const auto* mamba = draft.model.find<Mamba>();
  mlx::require(mamba != nullptr && draft.model.find<Attention>() != nullptr,
               "it needs both Mamba and attention");
  draft.config.update({{"time_step_limit", {0.0, kNoLimit}}, {"mamba_proj_bias", false}});
  return *mamba;
}

}  // namespace bitwright
