#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "codec/mlx_affine.h"
#include "target/folder_config.h"
#include "target/folder_target.h"
#include "target/formats.h"
#include "target/mlx/config.h"
#include "target/mlx/mlx.h"
#include "target/mlx/vision.h"

namespace bitwright {
namespace {

constexpr int kDefaultGroup = 64;

// A module's entry with no mode is affine, whatever the default is.
Json settings_of(const Codec& codec) {
  Json settings{{"group_size", codec.group}, {"bits", codec.bits}};
  if (codec.has_byte_scales()) settings["mode"] = codec.name;
  return settings;
}

// The commonest codec is the default. A float module needs no entry, since it has no scales.
Json quantization_settings(const FolderTarget& target, const Assignment& assignment) {
  std::vector<std::pair<Place, const Codec*>> modules;
  for (const auto& [role, codec] : assignment) {
    if (codec.plain) continue;
    const Place& place = target.places().at(role);
    modules.emplace_back(place, &codec);
    if (!place.twin.empty()) modules.emplace_back(Place{.name = place.twin}, &codec);
  }
  for (const TowerPlace& entry : target.tower_places()) {
    if (entry.codec) modules.emplace_back(entry.place, &*entry.codec);
  }

  std::map<std::string, int> uses;
  const Codec* commonest = nullptr;
  for (const auto& [place, codec] : modules) {
    const int count = ++uses[codec->name];
    if (commonest == nullptr || count > uses[commonest->name]) commonest = codec;
  }
  if (commonest == nullptr) return nullptr;

  Json settings = settings_of(*commonest);
  settings.emplace("mode", "affine");
  for (const auto& [place, codec] : modules) {
    if (codec->name != commonest->name) settings[place.module()] = settings_of(*codec);
  }
  return settings;
}

class MlxWriter final : public FolderWriter {
 public:
  using FolderWriter::FolderWriter;

 private:
  void write_packed(const Place& place, std::int64_t first_row, const Quantized& rows) override {
    const auto write = [&](const char* suffix, std::span<const std::byte> bytes) {
      write_bytes(place.module() + suffix, std::ssize(bytes) / rows.rows * first_row, bytes);
    };
    const auto tensors = pack_mlx_affine(rows);
    write(".weight", tensors.weight);
    write(".scales", tensors.scales);
    if (rows.codec.has_offsets()) write(".biases", tensors.biases);
  }
};

class MlxTarget final : public FolderTarget {
 public:
  MlxTarget(const Source& source, const TargetOptions& options, mlx::Runtime runtime,
            Progress& progress)
      : FolderTarget(source, options, mlx::decoder_places(source, runtime)),
        config_(with_source_integers(
            source,
            mlx::with_tower(source, runtime, mlx::decoder_config(source, type(), runtime, progress),
                            progress))) {
    std::vector<Codec> for_tower;
    if (options.vision == Vision::Int8) for_tower = {codec("q8g64"), codec("q8g32")};
    place_tower(mlx_tower_places(source, for_tower));
  }

  [[nodiscard]] Codec codec_for_bits(int bits, std::optional<int> group) const override {
    if (bits == 16) return float_codec(type());
    for (const Codec& codec : mlx_codecs(type())) {
      if (codec.bits == bits && codec.group == group.value_or(kDefaultGroup)) return codec;
    }
    refuse("MLX has no {} bits in groups of {}. --bits takes {} or 16, and --group-size takes {}",
           bits, group.value_or(kDefaultGroup), fmt::join(kMlxWidths, ", "),
           fmt::join(kMlxGroups, ", "));
  }

  [[nodiscard]] std::optional<Codec> mxfp4() const override { return codec("mxfp4"); }

  [[nodiscard]] std::vector<Codec> default_menu() const override {
    std::vector<Codec> menu = mlx_codecs(type());
    menu.push_back(float_codec(type()));
    return menu;
  }

  [[nodiscard]] std::vector<std::vector<Role>> units() const override { return sharers(places()); }

  [[nodiscard]] bool accepts(Role role, const Codec& codec) const override {
    if (codec.plain) return codec.plain == type();
    if (role.kind == Kind::LatentUp) return false;  // mlx-lm would split it and round it again
    return source().shape(role).cols % codec.group == 0 && is_wide_enough(role, codec);
  }

  [[nodiscard]] std::unique_ptr<Writer> create(const Destination& to,
                                               const Assignment& assignment) const override {
    return std::make_unique<MlxWriter>(*this, to.folder, assignment);
  }

  [[nodiscard]] SafetensorsMetadata metadata() const override { return {{"format", "mlx"}}; }

  [[nodiscard]] Json plain_config() const override { return config_; }

  [[nodiscard]] Json config(const Assignment& assignment) const override {
    Json config = config_;
    const Json settings = quantization_settings(*this, assignment);
    if (!settings.is_null()) config["quantization"] = settings;
    return config;
  }

 private:
  [[nodiscard]] std::vector<Codec> codecs() const override {
    std::vector<Codec> all = mlx_codecs(type());
    for (const Codec& codec : mlx_modes()) all.push_back(codec);
    return all;
  }

  [[nodiscard]] std::string_view codec_names() const override {
    return "q2, q3, q4, q5, q6 or q8 followed by g32, g64 or g128 (such as q4g64), mxfp4, nvfp4, "
           "mxfp8";
  }

  [[nodiscard]] std::vector<TensorLayout> packed_layouts(const std::string& module, Shape shape,
                                                         const Codec& codec) const override {
    const std::vector<std::int64_t> grid{shape.rows, shape.cols / codec.group};
    const TensorLayout codes{
        module + ".weight", Dtype::U32, {shape.rows, shape.cols * codec.bits / 32}};
    if (codec.has_byte_scales()) return {codes, {module + ".scales", Dtype::U8, grid}};
    return {codes,
            {module + ".scales", to_dtype(type()), grid},
            {module + ".biases", to_dtype(type()), grid}};
  }

  Json config_;
};

}  // namespace

std::unique_ptr<Target> make_mlx_target(const Source& source, const TargetOptions& options,
                                        Progress& progress) {
  const bool needs_vlm = formats_of(source).mlx.needs_vlm;
  mlx::Runtime runtime =
      source.tower().empty() && !needs_vlm ? mlx::Runtime::Lm : mlx::Runtime::Vlm;
  if (options.runtime == "mlx-lm") {
    if (needs_vlm) refuse("mlx-lm has no {} class; use --runtime mlx-vlm", source.family().name);
    runtime = mlx::Runtime::Lm;
  } else if (options.runtime == "mlx-vlm") {
    runtime = mlx::Runtime::Vlm;
  } else if (!options.runtime.empty()) {
    refuse("--runtime {} is not supported with --format mlx; use mlx-lm or mlx-vlm",
           options.runtime);
  }
  return std::make_unique<MlxTarget>(source, options, runtime, progress);
}

}  // namespace bitwright
