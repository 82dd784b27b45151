#include "source/classifier.h"

#include <fmt/ranges.h>

#include "base/json.h"

namespace bitwright {

Classifier read_classifier(const Config& whole, const StoredTensor& score, bool by_token) {
  if (score.shape.size() != 2 || score.shape.front() < 1 || score.shape.front() > kMaxLabels) {
    whole.reject(fmt::format("{} has shape {}, which is not a row for each of 1 to {} labels",
                             score.name, score.shape, kMaxLabels));
  }
  const std::int64_t count = score.shape.front();
  const std::string problem = whole.text("problem_type").value_or("single_label_classification");
  Classifier classifier{.by_token = by_token,
                        .chooses_one = count > 1 && problem == "single_label_classification"};
  const auto names = whole.object("id2label");
  const bool named = names && names->mentions(std::to_string(count - 1)) &&
                     !names->mentions(std::to_string(count));
  for (std::int64_t label = 0; label < count; ++label) {
    const auto name = named ? names->json().value(std::to_string(label), Json()) : Json();
    classifier.labels.push_back(name.is_string() ? name.get<std::string>()
                                                 : fmt::format("LABEL_{}", label));
  }
  return classifier;
}

void claim_classifier(const Stored& stored, Architecture& model, Binder& binder) {
  const std::string name = model_class(stored.whole_config);
  if (name.ends_with("ForCausalLM") || name.ends_with("ForConditionalGeneration")) return;
  // Qwen's reward models have a hidden layer, then a ReLU, and then the scores.
  const bool deep = binder.is_stored("score.2.weight");
  const StoredTensor* score = stored.checkpoint.find(deep ? "score.2.weight" : "score.weight");
  if (score == nullptr) return;
  model.classifier = read_classifier(stored.whole_config, *score,
                                     deep || name.ends_with("ForTokenClassification"));
  model.has_head = model.tied = false;
  const auto claim = [&](const std::string& module, Role role) {
    binder.claim(module + ".weight", {role});
    if (binder.is_stored(module + ".bias")) binder.claim(module + ".bias", {bias_of(role)});
  };
  if (deep) claim("score.0", kScoreHidden);
  claim(deep ? "score.2" : "score", kScore);
}

}  // namespace bitwright
