#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "target/formats.h"
#include "target/gguf/general.h"
#include "target/gguf/gguf.h"
#include "target/gguf/metadata.h"
#include "target/gguf/names.h"
#include "target/gguf/presets.h"
#include "target/gguf/projector.h"
#include "target/gguf/vocabulary.h"
#include "target/gguf/writer.h"

namespace bitwright {
namespace gguf {
namespace {

constexpr std::int64_t kUsualShardBytes = 48'000'000'000;  // the Hub takes files of 50 GB

// The types with blocks of 32 are for rows that 256 does not divide.
constexpr auto kMenu = std::to_array<std::string_view>(
    {"IQ2_XXS", "IQ2_XS", "IQ2_S", "Q2_K", "IQ3_XXS", "IQ3_S", "Q3_K", "IQ4_XS", "Q4_K", "IQ4_NL",
     "Q4_1", "Q5_K", "Q5_0", "Q5_1", "Q6_K", "Q8_0"});

// Scoring a type takes time, so the first of each pair gives way to the second.
constexpr auto kOutclassed = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"IQ4_NL", "Q4_K"}, {"Q4_1", "Q4_K"}, {"Q5_0", "Q5_K"}, {"Q5_1", "Q5_K"}});

// What --bits chooses from, without and with --group-size.
constexpr auto kByBits =
    std::to_array<std::string_view>({"Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_0"});
constexpr auto kByBitsAndGroup =
    std::to_array<std::string_view>({"Q2_K", "Q3_K", "Q4_0", "Q5_0", "Q6_K", "Q8_0"});

class GgufTarget : public Target {
 public:
  GgufTarget(const Source& source, const TargetOptions& options, Progress& progress)
      : source_(source),
        graph_(choose_graph(source, progress)),
        places_(places_in(graph_, source)),
        file_name_(options.file_name.empty() ? "model.gguf" : options.file_name),
        shard_bytes_(options.shard_bytes.value_or(kUsualShardBytes)) {
    const Tokenizer tokenizer = tokenizer_of(source);
    metadata_ = model_metadata(
        graph_, source, name_to_tokenize_by(options.model_name, tokenizer.vocabulary()), progress);
    add_general(metadata_, source, options);
    add_vocabulary(metadata_, graph_, tokenizer.vocabulary(), source.shape(kEmbedding).rows,
                   progress);
    if (!source.tower().empty()) projector_.emplace(source, tokenizer, options, progress);

    // Only the matrices vary in size, so one assignment shows the size of everything else.
    Assignment floats;
    for (const auto& [role, tensor] : source.tensors()) {
      if (is_matrix(role)) floats.emplace(role, half_codec());
    }
    const Layout layout = lay_out(floats);
    other_bytes_ = std::ssize(labelled(0).header(layout.tensors)) + layout.data_bytes() -
                   all_matrix_bytes(floats);
  }

  [[nodiscard]] Codec codec(std::string_view name) const final {
    if (const Codec* found = find_ggml_codec(name)) return *found;
    refuse("GGUF has no type {:?} that bitwright writes; choose from {}", name,
           fmt::join(ggml_codecs() | std::views::transform(&Codec::name), ", "));
  }

  [[nodiscard]] Codec codec_for_bits(int bits, std::optional<int> group) const final {
    if (bits == 16) return half_codec();
    for (const std::string_view name : group ? kByBitsAndGroup : kByBits) {
      Codec found = codec(name);
      if (found.bits == bits && group.value_or(found.group) == found.group) return found;
    }
    refuse(
        "GGUF has no type of {} bits{}. It has 2, 3 and 6 bits in groups of 16; 4, 5 and 8 bits "
        "in groups of 32; and 16 bits",
        bits, group ? fmt::format(" in groups of {}", *group) : "");
  }

  [[nodiscard]] std::vector<Codec> default_menu() const final {
    std::vector<Codec> menu;
    menu.reserve(kMenu.size() + 1);
    for (const std::string_view name : kMenu) menu.push_back(codec(name));
    menu.push_back(half_codec());
    return menu;
  }

  [[nodiscard]] std::vector<std::vector<Role>> units() const final { return sharers(places_); }

  [[nodiscard]] bool accepts(Role role, const Codec& codec) const final {
    return find_ggml_codec(codec.name) != nullptr && source_.shape(role).cols % codec.block == 0 &&
           is_wide_enough(role, codec);
  }

  [[nodiscard]] std::string_view outclassed_by(const Codec& codec) const final {
    for (const auto& [worse, better] : kOutclassed) {
      if (codec.name == worse) return better;
    }
    return "";
  }

  [[nodiscard]] std::int64_t matrix_bytes(Role role, const Codec& codec) const final {
    const GgmlType& type = ggml_type(codec);
    const Shape shape = source_.shape(role);
    const Place& place = places_.at(role);
    const std::int64_t whole = type.bytes(place.shape.size());
    return type.bytes(shape.size()) + (place.rows_before == 0 ? padded(whole) - whole : 0);
  }

  [[nodiscard]] std::int64_t file_bytes(const Assignment& assignment) const final {
    std::int64_t bytes = other_bytes_ + all_matrix_bytes(assignment);
    if (bytes > shard_bytes_) {
      bytes = 0;
      for (const Shard& shard : shards_of(labelled(0), lay_out(assignment), shard_bytes_))
        bytes += shard.bytes();
    }
    return bytes + tower().bytes;
  }

  [[nodiscard]] std::optional<std::string> preset_of(const Assignment& assignment,
                                                     std::string_view asked) const final {
    const Preset* tag = tag_of(source_, assignment, asked.empty() ? nullptr : &find_preset(asked));
    return tag != nullptr ? std::optional<std::string>(tag->name) : std::nullopt;
  }

  [[nodiscard]] std::optional<Codec> mxfp4() const final { return codec("MXFP4"); }

  [[nodiscard]] std::optional<std::string> oldest_runtime() const final {
    return std::string(
        release_name(projector_ ? std::max(graph_.since, projector_->since()) : graph_.since));
  }

  [[nodiscard]] bool writes_projector() const final { return projector_.has_value(); }

  [[nodiscard]] Json plain_config() const final { return nullptr; }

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

  [[nodiscard]] std::unique_ptr<Writer> create(const Destination& to,
                                               const Assignment& assignment) const final {
    Layout layout = lay_out(assignment);
    const Preset* tag = to.preset.empty() ? tag_of(source_, assignment) : &find_preset(to.preset);
    const Preset& preset = tag != nullptr ? *tag : commonest_preset(source_, assignment);
    std::vector<Shard> shards = shards_of(labelled(preset.file_type), layout, shard_bytes_);
    const fs::path file = to.folder / (to.file_name.empty() ? file_name_ : to.file_name);
    return make_writer(file, std::move(shards), std::move(layout), [this, to] {
      if (projector_) projector_->write(projector_path(to.folder / file_name_));
    });
  }

 private:
  [[nodiscard]] Codec half_codec() const {
    const bool brain = source_.tensors().at(kEmbedding).type == FloatType::BF16;
    return float_codec(brain ? FloatType::BF16 : FloatType::F16);
  }

  [[nodiscard]] std::int64_t all_matrix_bytes(const Assignment& assignment) const {
    std::int64_t total = 0;
    for (const auto& [role, codec] : assignment) total += matrix_bytes(role, codec);
    return total;
  }

  [[nodiscard]] Metadata labelled(std::int64_t file_type) const {
    Metadata metadata = metadata_;
    metadata.add_count("general.file_type", file_type);
    return metadata;
  }

  [[nodiscard]] const GgmlType& matrix_type(const Assignment& assignment, Role role) const {
    const auto found = assignment.find(role);
    if (found == assignment.end() || !accepts(role, found->second)) {
      fail("{} was given no type that GGUF can store it in", to_string(role));
    }
    return ggml_type(found->second);
  }

  [[nodiscard]] Layout lay_out(const Assignment& assignment) const {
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
  std::string file_name_;
  std::int64_t shard_bytes_;
  Metadata metadata_;
  std::optional<Projector> projector_;
  std::int64_t other_bytes_ = 0;
};

}  // namespace
}  // namespace gguf

std::unique_ptr<Target> make_gguf_target(const Source& source, const TargetOptions& options,
                                         Progress& progress) {
  return std::make_unique<gguf::GgufTarget>(source, options, progress);
}

}  // namespace bitwright
