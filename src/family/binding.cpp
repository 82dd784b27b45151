#include "family/binding.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "family/read_rows.h"

namespace bitwright {
namespace {

constexpr std::size_t kProblemsShown = 12;

/// Where a checkpoint keeps its decoder and its head.
struct Placement {
  std::string_view decoder;
  std::string_view head;
};

constexpr std::array kPlacements{
    Placement{"model.", "lm_head.weight"},
    Placement{"", "lm_head.weight"},
    Placement{"model.language_model.", "lm_head.weight"},
    Placement{"model.text_model.", "lm_head.weight"},
    Placement{"language_model.model.", "language_model.lm_head.weight"},
};

/// Parts of the names of buffers and training state that no forward pass reads.
constexpr std::array<std::string_view, 5> kLeftovers{"rotary_emb.", "position_ids", "masked_bias",
                                                     "_extra_state", "v_head.summary."};

Placement find_placement(const Checkpoint& checkpoint) {
  const auto found = std::ranges::find_if(kPlacements, [&](const Placement& placement) {
    return checkpoint.find(fmt::format("{}norm.weight", placement.decoder)) != nullptr;
  });
  return found != kPlacements.end() ? *found : kPlacements.front();
}

bool is_leftover(const StoredTensor& tensor) {
  const auto names_it = [&](std::string_view part) {
    return tensor.name.find(part) != std::string::npos;
  };
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  return std::ranges::any_of(kLeftovers, names_it) ||
         (tensor.name.ends_with(".bias") && std::ranges::all_of(tensor.bytes, is_zero));
}

/// Gives stored tensors their roles, and gathers what is wrong.
class Binder {
 public:
  Binder(const Checkpoint& checkpoint, const Architecture& architecture)
      : checkpoint_(checkpoint), architecture_(architecture) {}

  void claim(const std::string& name, const std::vector<Role>& roles) {
    claimed_.insert(name);
    const StoredTensor* stored = checkpoint_.find(name);
    if (stored == nullptr) return problem("{} is missing", name);
    const auto type = to_float_type(stored->dtype);
    if (!type) return problem("{} is {}, not BF16, F16 or F32", name, to_string(stored->dtype));

    Shape whole;
    for (const Role role : roles) {
      const Shape part = shape_of(role, architecture_);
      tensors_[role] = {name, part, *type, whole.rows};
      whole = {whole.rows + part.rows, part.cols};
    }
    const auto wanted =
        is_matrix(roles.front()) ? std::vector{whole.rows, whole.cols} : std::vector{whole.size()};
    if (stored->shape != wanted) {
      problem("{} has shape {}, where the config implies {}", name, stored->shape, wanted);
    }
  }

  std::map<Role, SourceTensor> finish(const Config& config) {
    std::vector<std::string_view> leftovers;
    for (const StoredTensor& tensor : checkpoint_.tensors()) {
      if (claimed_.contains(tensor.name)) continue;
      if (is_leftover(tensor)) {
        leftovers.emplace_back(tensor.name);
      } else {
        problem("{} has no role in this model", tensor.name);
      }
    }
    if (!problems_.empty()) reject(config);
    if (!leftovers.empty()) {
      config.warn(fmt::format("left out {} stored tensors that the model does not use, such as {}",
                              leftovers.size(), leftovers.front()));
    }
    return std::move(tensors_);
  }

 private:
  template <class... Args>
  void problem(fmt::format_string<Args...> message, Args&&... args) {
    problems_.push_back(fmt::format(message, std::forward<Args>(args)...));
  }

  [[noreturn]] void reject(const Config& config) {
    if (const std::size_t count = problems_.size(); count > kProblemsShown) {
      problems_.resize(kProblemsShown);
      problem("and {} more", count - kProblemsShown);
    }
    config.reject(
        fmt::format("the weights do not match this {} config; check that both come from one "
                    "model:\n  {}",
                    architecture_.model_type, fmt::join(problems_, "\n  ")));
  }

  const Checkpoint& checkpoint_;
  const Architecture& architecture_;
  std::set<std::string> claimed_;
  std::vector<std::string> problems_;
  std::map<Role, SourceTensor> tensors_;
};

// A class such as Qwen3Model has no head to tie, whatever its config says.
bool is_encoder_class(const Config& config) {
  const auto classes = config.texts("architectures").value_or(std::vector<std::string>{});
  return !classes.empty() && classes.front().ends_with("Model");
}

// transformers ties in either direction, so a tied table may be stored under either name.
void claim_tables(const Checkpoint& checkpoint, const Config& config, const Placement& placement,
                  Architecture& model, Binder& binder) {
  const std::string embedding = fmt::format("{}embed_tokens.weight", placement.decoder);
  const std::string head(placement.head);
  const bool head_stored = checkpoint.find(head) != nullptr;
  if (model.tied && head_stored && checkpoint.find(embedding) == nullptr) {
    return binder.claim(head, {kEmbedding});
  }
  binder.claim(embedding, {kEmbedding});
  if (!head_stored && placement.decoder.empty() && (!model.tied || is_encoder_class(config))) {
    model.has_head = false;
    model.tied = false;
  } else if (head_stored || !model.tied) {
    binder.claim(head, {kHead});
  }
}

bool same_values(const Checkpoint& checkpoint, const SourceTensor& a, const SourceTensor& b) {
  constexpr std::int64_t kRowsAtOnce = 256;
  std::vector<float> left;
  std::vector<float> right;
  for (std::int64_t row = 0; row < a.shape.rows && left == right; row += kRowsAtOnce) {
    left.resize(std::min(kRowsAtOnce, a.shape.rows - row) * a.shape.cols);
    right.resize(left.size());
    read_rows(checkpoint, a, row, left);
    read_rows(checkpoint, b, row, right);
  }
  return left == right;
}

// A tied config with both tables stored: transformers ties them only if they are equal.
void settle_stored_head(const Checkpoint& checkpoint, const Config& config, Binding& binding) {
  const auto head = binding.tensors.find(kHead);
  if (!binding.architecture.tied || head == binding.tensors.end()) return;
  if (same_values(checkpoint, binding.tensors.at(kEmbedding), head->second)) {
    binding.tensors.erase(head);
  } else {
    binding.architecture.tied = false;
    config.warn(fmt::format(
        "the config ties the head to the embedding, but {} differs from it; keeping both, as "
        "transformers does",
        head->second.name));
  }
}

}  // namespace

Binding bind_tensors(const Blueprint& blueprint, const Checkpoint& checkpoint,
                     const Config& config) {
  Binding binding{blueprint.architecture};
  const Placement placement = find_placement(checkpoint);
  Binder binder(checkpoint, blueprint.architecture);
  claim_tables(checkpoint, config, placement, binding.architecture, binder);
  for (const TensorSpec& spec : blueprint.tensors) {
    binder.claim(fmt::format("{}{}", placement.decoder, spec.name), spec.roles);
  }
  binding.tensors = binder.finish(config);
  settle_stored_head(checkpoint, config, binding);
  return binding;
}

}  // namespace bitwright
