#include "measure/measure.h"
#include "measure/probe.h"
#include "model/matmul.h"
#include "model/walker.h"
#include "round/round_tensor.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {
namespace {

constexpr std::int64_t kSampledRows = 256;

// The output energies of evenly drawn rows of one matrix, rounded with a searched grid.
class OutputProbe {
 public:
  OutputProbe(const Model& model, Role role, const std::vector<Codec>& menu) : menu_(menu) {
    sample_ = sample_rows(at::ones(model.weights.shape(role).rows, on_device(model.context)),
                          kSampledRows, 0);
    rows_ = model.mix_rows(role, sample_.rows.unsqueeze(1).contiguous(),
                           at::ones({sample_.rows.size(0), 1}, on_device(model.context)));
    tried_ = try_codecs(menu, rows_, {}, {.search = true});
    model.for_each_slab(role, [&](std::int64_t, const Tensor& slab) {
      rule_out_overflow(menu, slab, {}, tried_.holds);
    });
    for (const bool holds : tried_.holds) {
      result.error.push_back(holds ? 0 : std::numeric_limits<double>::infinity());
    }
  }

  void add(const Tensor& input) {
    const Tensor x = input.to(at::kFloat);
    result.output += energy(product(x, rows_.t()));
    for (std::int64_t i = 0; i < std::ssize(menu_); ++i) {
      const InputRounding rounding = input_rounding_for(menu_[i].inputs, largest_element(x));
      const Tensor rounded = with_rounded_inputs(rounding, x);
      const Tensor miss = product(rounded, tried_.errors[i].t());
      if (rounding.kind != InputKind::Float) add_product(miss, rounded - x, rows_.t());
      result.error[i] += energy(miss);
    }
  }

  // An embedding has no input, so its rows stand for its outputs.
  void add_rows(const Ranks& ranks) {
    if (ranks.leads()) add(at::eye(rows_.size(1), rows_.options()));
  }

  OutputError result;

 private:
  [[nodiscard]] double energy(const Tensor& outputs) const {
    return (outputs.square().sum(0) * sample_.weights).sum().item<double>();
  }

  const std::vector<Codec>& menu_;
  RowSample sample_;
  Tensor rows_;
  RoundingErrors tried_;
};

class ProbingTap : public Tap {
 public:
  ProbingTap(const Model& model, const Menus& menus) : model_(model), menus_(menus) {}

  OutputProbe* probe(Role role) {
    const auto menu = menus_.find(role);
    if (menu == menus_.end()) return nullptr;
    return &probes_.try_emplace(role, model_, role, menu->second).first->second;
  }

  Tensor input(Role role, const Tensor& x) override {
    if (std::exchange(expert_, role.expert) != role.expert) finish_probes();
    if (OutputProbe* found = probe(role)) found->add(x);
    return x;
  }

  // Probes are large, so only one branch's are kept.
  void finish_probes() {
    for (const auto& [role, probe] : probes_) results[role] = probe.result;
    probes_.clear();
  }

  // An expert that no token reached scores 0 in each codec that can hold it.
  void finish_block(const Block& block) {
    finish_probes();
    for (const Path& path : block.paths) {
      for (const Branch& branch : path.branches(model_.weights)) finish_branch(branch);
    }
  }

  std::map<Role, OutputError> results;

 private:
  void finish_branch(const Branch& branch) {
    for (const Stage& stage : branch.stages) {
      for (const Role role : stage.readers) {
        if (!results.contains(role)) probe(role);
      }
    }
    finish_probes();
  }

  const Model& model_;
  const Menus& menus_;
  std::map<Role, OutputProbe> probes_;
  int expert_ = -1;
};

}  // namespace

std::map<Role, OutputError> measure_output_error(const Context& context, const Source& source,
                                                 const Menus& menus, const Windows& windows,
                                                 Progress& progress) {
  const Model model = fast_model(context, source.architecture(), source);
  const Tokens tokens(context, windows, context.ranks.own);
  Stream stream = start_stream(model, tokens);
  ProbingTap tap(model, menus);
  walk(model, Direction::Forward, "measure", progress, [&](const Block& block) {
    run_block(model, block, tokens, stream, tap);
    tap.finish_block(block);
  });
  if (model.architecture.has_head) {
    const Tensor hidden = normed_stream(model, tokens, stream.values, read_norm(model, kFinalNorm));
    for (const Batch& batch : tokens.batches) tap.input(model.head(), batch.take(hidden));
  }
  if (!model.architecture.has_head || model.head() != kEmbedding) {
    if (OutputProbe* embedding = tap.probe(kEmbedding)) embedding->add_rows(context.ranks);
  }
  for (const auto& [role, menu] : menus) {
    if (role != kLayerEmbedding && role.kind != Kind::NgramTable) continue;
    tap.finish_probes();
    tap.probe(role)->add_rows(context.ranks);
  }
  tap.finish_probes();
  for (auto& [role, sums] : tap.results) {
    context.ranks.sum(std::span(&sums.output, 1));
    context.ranks.sum(sums.error);
  }
  return std::move(tap.results);
}

}  // namespace bitwright
