#include "family/parts/experts.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"

namespace bitwright {
namespace {

void read_groups(const Config& config, const ExpertDefaults& defaults, Experts& experts) {
  const std::int64_t groups = config.count_or_none("n_group", defaults.groups);
  if (groups <= 1) return;
  const std::int64_t used = config.count("topk_group").value_or(defaults.groups_used);
  const std::int64_t size = experts.count / groups;
  if (size < 2 || experts.count % groups != 0) {
    config.reject(fmt::format("n_group ({}) must divide the {} experts into groups of two or more",
                              groups, experts.count));
  }
  if (used > groups || used * size < experts.used) {
    config.reject(
        fmt::format("topk_group ({}) must be at most n_group ({}), and leave {} experts to choose",
                    used, groups, experts.used));
  }
  experts.groups = static_cast<int>(groups);
  experts.groups_used = static_cast<int>(used);
}

}  // namespace

Experts read_experts(const Config& config, std::int64_t width, ExpertDefaults defaults) {
  std::int64_t count = defaults.count;
  for (const char* key : {"n_routed_experts", "num_local_experts", "num_experts"}) {
    count = config.count(key).value_or(count);
  }
  if (count > kMaxExperts) {
    config.reject(fmt::format("a layer has {} experts, and the limit is {}", count, kMaxExperts));
  }
  const std::int64_t used = config.count("num_experts_per_tok").value_or(defaults.used);
  if (used > count) {
    config.reject(
        fmt::format("num_experts_per_tok is {}, but a layer has {} experts", used, count));
  }
  return {.count = static_cast<int>(count), .used = static_cast<int>(used), .each = {width}};
}

Experts read_grouped_experts(const Config& config, ExpertDefaults defaults) {
  const std::int64_t width = config.count("moe_intermediate_size").value_or(defaults.width);
  Experts experts = read_experts(config, width, defaults);
  experts.shared_width = width * config.count_or_none("n_shared_experts", 1);
  experts.normalize = config.flag("norm_topk_prob").value_or(!config.mentions("norm_topk_prob"));
  experts.multiplier = config.positive("routed_scaling_factor").value_or(defaults.multiplier);
  read_groups(config, defaults, experts);
  return experts;
}

// transformers ignores these keys and other runtimes obey them, so only one value is safe for each.
Experts read_sigmoid_experts(const Config& config, ExpertDefaults defaults) {
  expect_text(config, "scoring_func", "sigmoid");
  expect_text(config, "topk_method", "noaux_tc");
  if (config.count("moe_layer_freq").value_or(1) != 1) {
    config.reject("a moe_layer_freq other than 1 is not supported");
  }
  Experts experts = read_grouped_experts(config, defaults);
  experts.scoring = Experts::Scoring::Sigmoid;
  return experts;
}

std::vector<bool> read_sparse_layers(const Config& config, int layers, std::int64_t absent) {
  std::vector<bool> sparse(layers, true);
  const std::int64_t dense = config.count_or_none("first_k_dense_replace", absent);
  std::fill_n(sparse.begin(), std::min<std::int64_t>(dense, layers), false);
  return sparse;
}

Sublayer expert_sublayer(const Experts& experts, std::string_view shared) {
  Path path{.norm = Role{.kind = Kind::MlpNorm}, .experts = experts};
  Modules modules;
  if (experts.shared_width > 0) {
    path.mixer = Mlp{experts.shared_width, experts.each.activation};
    modules = mlp_modules(experts.each, shared);
  }
  modules.insert(modules.begin(), {"post_attention_layernorm", {Kind::MlpNorm}});
  return {{.paths = {path}}, modules};
}

Sublayer sparse_or_dense(const Architecture& model, bool sparse) {
  return sparse ? expert_sublayer(model.experts) : mlp_sublayer(model.mlp);
}

void add_deepseek_extras(Blueprint& blueprint, const Sublayer& attention) {
  const Architecture& model = blueprint.architecture;
  auto [blocks, modules] =
      joined({attention, sparse_or_dense(model, model.has_experts(model.layers - 1))});
  modules.insert(modules.begin(), {{"eh_proj", {Kind::MtpProjection}},
                                   {"enorm", {Kind::MtpEmbeddingNorm}},
                                   {"hnorm", {Kind::MtpHiddenNorm}},
                                   {"shared_head.norm", {Kind::MtpHeadNorm}}});
  blueprint.expert_layouts = {kListedExperts, kStackedExperts};
  blueprint.router_biases = {"mlp.gate.e_score_correction_bias"};
  blueprint.mtp = {.blocks = blocks,
                   .modules = modules,
                   .optional = {Modules{{"embed_tokens", {Kind::MtpEmbedding}}},
                                Modules{{"shared_head.head", {Kind::MtpHead}}}}};
}

void spell_out_experts(const Architecture& model, Json& config, const char* count_key) {
  if (model.experts.count == 0) return;
  config[count_key] = model.experts.count;
  config["num_experts_per_tok"] = model.experts.used;
}

void spell_out_grouped_experts(const Architecture& model, Json& config) {
  const Experts& experts = model.experts;
  spell_out_experts(model, config, "n_routed_experts");
  config.update({{"moe_intermediate_size", experts.each.width},
                 {"n_shared_experts", experts.shared_width / experts.each.width},
                 {"norm_topk_prob", experts.normalize},
                 {"routed_scaling_factor", experts.multiplier},
                 {"n_group", experts.groups},
                 {"topk_group", experts.groups_used},
                 {"first_k_dense_replace", model.leading_dense_layers()}});
}

// transformers reads none of these keys, so a config that it saved lacks them.
void spell_out_sigmoid_experts(const Architecture& model, Json& config) {
  spell_out_grouped_experts(model, config);
  config.update({{"moe_layer_freq", 1}, {"scoring_func", "sigmoid"}, {"topk_method", "noaux_tc"}});
}

void require_plain_experts(gguf::Graph& graph, const Architecture& model) {
  if (model.experts.count == 0) return;
  graph.require(model.experts.normalize, "norm_topk_prob = false");
  graph.require(model.dense_layers().empty(), "layers without experts");
}

bool dense_layers_lead(const Architecture& model) {
  return std::ssize(model.dense_layers()) == model.leading_dense_layers();
}

}  // namespace bitwright
