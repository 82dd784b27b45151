#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "base/letters.h"
#include "codec/compressed.h"
#include "target/compressed/compressed.h"
#include "target/compressed/config.h"
#include "target/compressed/layout.h"
#include "target/compressed/runtime_limits.h"
#include "target/compressed/writer.h"
#include "target/folder_config.h"
#include "target/formats.h"

namespace bitwright {
namespace {

constexpr int kDefaultGroup = 128;

// What runs on Marlin and the FP8 kernels, with no further package and no static input scales.
constexpr std::array kDefaultMenu{"int4",    "int4g128", "int4g128a", "int4g64", "int4g64a",
                                  "int4g32", "int4g32a", "fp8",       "int8",    "int8g128",
                                  "int8g64", "int8g32",  "bf16"};

// llm-compressor's names.
constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kSchemes{{
    {"W4A16", "int4g128"},
    {"W4A16_ASYM", "int4g128a"},
    {"W8A16", "int8g128"},
    {"W8A8", "w8a8"},
    {"FP8_DYNAMIC", "fp8"},
    {"FP8_BLOCK", "fp8block"},
    {"NVFP4", "nvfp4"},
    {"NVFP4A16", "nvfp4a16"},
}};

class CompressedTarget final : public FolderTarget {
 public:
  CompressedTarget(const Source& source, const TargetOptions& options, Progress& progress)
      : FolderTarget(source, options, source_places(source, written_layout(source))),
        limits_(source, options, progress),
        fp8_cache_(options.fp8_cache) {
    std::vector<Codec> for_tower;
    if (options.vision == Vision::Int8 && !source.tower().empty()) {
      if (const std::string_view reason = tower_formats_of(source).stays_float; !reason.empty()) {
        progress.warn(fmt::format("the tower stays float, because {}", reason));
      } else {
        for_tower = {codec("int8g128"), codec("int8g64"), codec("int8g32")};
      }
    }
    place_tower(source_tower_places(source, for_tower, options.tensor_parallel));
  }

  [[nodiscard]] Codec codec_for_bits(int bits, std::optional<int> group) const override {
    if (bits == 16) return float_codec(type());
    const int width = group.value_or(kDefaultGroup);
    for (const Codec& codec : codecs()) {  // symmetric integers come first
      if (codec.is_integer() && codec.inputs == InputKind::Float && codec.bits == bits &&
          codec.group == width)
        return codec;
    }
    refuse(
        "compressed-tensors has no {} bits in groups of {}. --bits takes 2 to 8 or 16, and "
        "--group-size takes 32, 64 or 128",
        bits, width);
  }

  [[nodiscard]] Codec codec_for_scheme(std::string_view name) const override {
    for (const auto& [scheme, type] : kSchemes) {
      if (lowercase(scheme) == lowercase(name)) return codec(type);
    }
    refuse("unknown scheme '{}'. The schemes are {}", name,
           fmt::join(std::views::keys(kSchemes), ", "));
  }

  [[nodiscard]] std::vector<Codec> default_menu() const override {
    std::vector<Codec> menu;
    menu.reserve(kDefaultMenu.size());
    for (const char* name : kDefaultMenu) menu.push_back(codec(name));
    return menu;
  }

  [[nodiscard]] std::vector<std::vector<Role>> units() const override { return limits_.units(); }

  [[nodiscard]] std::vector<std::vector<Role>> scale_sets() const override {
    return limits_.fused_sets();
  }

  [[nodiscard]] bool accepts(Role role, const Codec& codec) const override {
    return codec.plain ? codec.plain == type() : limits_.accepts(role, codec);
  }

  [[nodiscard]] bool is_usual(Role role, const Codec& codec) const override {
    return codec.plain || limits_.is_usual(role, codec);
  }

  [[nodiscard]] bool needs_ranges(const Assignment& assignment) const override {
    return fp8_cache_ || std::ranges::any_of(assignment, [](const auto& entry) {
             return entry.second.needs_input_range();
           });
  }

  [[nodiscard]] std::unique_ptr<Writer> create(const Destination& to,
                                               const Assignment& assignment) const override {
    return make_compressed_writer(*this, to.folder, assignment, fp8_cache_);
  }

  [[nodiscard]] std::vector<TensorLayout> layouts(const Assignment& assignment) const override {
    std::vector<TensorLayout> tensors = FolderTarget::layouts(assignment);
    for (int layer = 0; fp8_cache_ && layer < source().architecture().layers; ++layer) {
      if (!source().has({layer, Kind::Key})) continue;
      const std::string module = places().at({layer, Kind::Key}).module();
      for (const char which : {'k', 'v'}) {
        tensors.push_back({cache_scale_name(module, which), to_dtype(type()), {1}});
      }
    }
    return tensors;
  }

  [[nodiscard]] SafetensorsMetadata metadata() const override { return {{"format", "pt"}}; }

  [[nodiscard]] Json plain_config() const override {
    return with_source_integers(source(),
                                enclosed_config(source(), portable_config(source(), type())));
  }

  [[nodiscard]] Json config(const Assignment& assignment) const override {
    Json config = plain_config();
    const Json settings = quantization_config(*this, assignment, fp8_cache_);
    if (!settings.is_null()) config["quantization_config"] = settings;
    return config;
  }

 private:
  [[nodiscard]] std::vector<Codec> codecs() const override { return compressed_codecs(type()); }

  [[nodiscard]] std::string_view codec_names() const override {
    return "int2 to int8, optionally followed by g32, g64 or g128 and by a for a zero point (such "
           "as int4g128a), w8a8, fp8, fp8block, nvfp4, nvfp4a16";
  }

  [[nodiscard]] std::vector<TensorLayout> packed_layouts(const std::string& module, Shape shape,
                                                         const Codec& codec) const override {
    return module_layout(module, shape, codec, usual_packing(codec)).all();
  }

  RuntimeLimits limits_;
  bool fp8_cache_;
};

}  // namespace

std::unique_ptr<Target> make_compressed_target(const Source& source, const TargetOptions& options,
                                               Progress& progress) {
  return std::make_unique<CompressedTarget>(source, options, progress);
}

}  // namespace bitwright
