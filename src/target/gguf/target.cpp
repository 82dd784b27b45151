#include <algorithm>
#include <array>

#include "base/error.h"
#include "target/formats.h"
#include "target/gguf/file_target.h"
#include "target/gguf/general.h"
#include "target/gguf/gguf.h"
#include "target/gguf/hadamard.h"
#include "target/gguf/metadata.h"
#include "target/gguf/names.h"
#include "target/gguf/projector.h"
#include "target/gguf/vocabulary.h"

namespace bitwright {
namespace gguf {
namespace {

class GgufTarget final : public FileTarget {
 public:
  GgufTarget(const Source& source, const TargetOptions& options, Progress& progress)
      : FileTarget(source, options, source.tensors().at(kEmbedding).type == FloatType::BF16,
                   [&source](const Preset& preset) { return preset_bytes(source, preset); }),
        source_(source),
        graph_(choose_graph(source, progress)),
        places_(places_in(graph_, source)) {
    const Tokenizer tokenizer = tokenizer_of(source);
    metadata_ = model_metadata(
        graph_, source, name_to_tokenize_by(options.model_name, tokenizer.vocabulary()), progress);
    add_general(metadata_, source, options);
    add_vocabulary(metadata_, graph_, tokenizer.vocabulary(), source.shape(kEmbedding).rows,
                   progress);
    if (!source.tower().empty()) projector_.emplace(source, tokenizer, options, progress);
    if (options.rotate)
      rotation_ = std::make_shared<Rotation>(choose_rotation(graph_, source, places_));
    size_the_rest();
  }

  [[nodiscard]] std::vector<std::vector<Role>> units() const final { return sharers(places_); }

  [[nodiscard]] bool accepts(Role role, const Codec& codec) const final {
    return FileTarget::accepts(role, codec) && is_wide_enough(role, codec);
  }

  [[nodiscard]] std::string gguf_name(Role role) const final { return places_.at(role).name; }

  [[nodiscard]] std::int64_t matrix_bytes(Role role, const Codec& codec) const final {
    const GgmlType& type = ggml_type(codec);
    const Shape shape = source_.shape(role);
    const Place& place = places_.at(role);
    const std::int64_t whole = type.bytes(place.shape.size());
    return type.bytes(shape.size()) + (place.rows_before == 0 ? padded(whole) - whole : 0);
  }

  [[nodiscard]] std::shared_ptr<const Rotation> rotation(Role role) const final {
    return rotation_ && can_rotate(source_, places_, role, rotation_->block) ? rotation_ : nullptr;
  }

  [[nodiscard]] bool writes_projector() const final { return projector_.has_value(); }

  [[nodiscard]] StoredTower tower() const final {
    return projector_ ? projector_->stored() : StoredTower{};
  }

  // Few floats are large enough to be worth narrowing.
  [[nodiscard]] FloatType float_type(Role role) const final {
    using enum Kind;
    constexpr std::array kLarge{IndexQuery,     IndexKey,   LayerInputProjection,
                                NgramKey,       NgramValue, AttentionMixDown,
                                AttentionMixUp, MlpMixDown, MlpMixUp};
    return std::ranges::count(kLarge, role.kind) > 0 ? source_.tensors().at(role).type
                                                     : FloatType::F32;
  }

 private:
  [[nodiscard]] std::optional<Release> since() const final {
    return projector_ ? std::max(graph_.since, projector_->since()) : graph_.since;
  }

  void write_beside(const fs::path& model) const final {
    if (projector_) projector_->write(projector_path(model));
  }

  [[nodiscard]] const Metadata& metadata() const final { return metadata_; }

  [[nodiscard]] Layout lay_out(const Assignment& assignment) const final {
    const GgmlType f32 = ggml_type(float_codec(FloatType::F32));
    Layout layout;
    for (const auto& [name, values] : graph_.constants)
      layout.constants.emplace(layout.append(name, {std::ssize(values)}, f32), values);
    std::map<std::string_view, std::size_t> index;
    for (const auto& [role, place] : places_) {
      const GgmlType type = is_matrix(role) ? matrix_type(assignment, role)
                                            : ggml_type(float_codec(float_type(role)));
      if (place.rows_before == 0) index[place.name] = layout.append(place.name, place.axes(), type);
      const std::size_t tensor = index.at(place.name);
      if (layout.tensors[tensor].type.id != type.id) {
        fail("{} must have the type of the matrices that it is stacked with", to_string(role));
      }
      layout.roles[role] = {tensor, stored_shape(role, source_.shape(role)).rows, place};
    }
    return layout;
  }

  const Source& source_;
  Graph graph_;
  Places places_;
  Metadata metadata_;
  std::optional<Projector> projector_;
  std::shared_ptr<const Rotation> rotation_;
};

}  // namespace
}  // namespace gguf

std::unique_ptr<Target> make_gguf_target(const Source& source, const TargetOptions& options,
                                         Progress& progress) {
  return std::make_unique<gguf::GgufTarget>(source, options, progress);
}

}  // namespace bitwright
