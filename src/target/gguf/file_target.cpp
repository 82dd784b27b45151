#include "target/gguf/file_target.h"

#include <fmt/ranges.h>

#include <array>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "target/gguf/hadamard.h"

namespace bitwright::gguf {
namespace {

constexpr std::int64_t kUsualShardBytes = 48'000'000'000;  // the Hub takes files of 50 GB

// The types with blocks of 32 are for rows that 256 does not divide, and for inputs with a loud
// channel, which they round in smaller blocks.
constexpr auto kMenu = std::to_array<std::string_view>(
    {"IQ2_XXS", "IQ2_XS", "IQ2_S", "Q2_K", "IQ3_XXS", "IQ3_S", "Q3_K", "IQ4_XS", "Q4_K", "IQ4_NL",
     "Q4_1", "Q5_K", "Q5_0", "Q5_1", "Q6_K", "Q8_0"});

// What --bits chooses from, without and with --group-size.
constexpr auto kByBits =
    std::to_array<std::string_view>({"Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_0"});
constexpr auto kByBitsAndGroup =
    std::to_array<std::string_view>({"Q2_K", "Q3_K", "Q4_0", "Q5_0", "Q6_K", "Q8_0"});

}  // namespace

FileTarget::FileTarget(const NamedWeights& source, const TargetOptions& options, bool brain,
                       PresetBytes preset_bytes)
    : weights_(source),
      half_(float_codec(brain ? FloatType::BF16 : FloatType::F16)),
      preset_bytes_(std::move(preset_bytes)),
      file_name_(options.file_name.empty() ? "model.gguf" : options.file_name),
      shard_bytes_(options.shard_bytes.value_or(kUsualShardBytes)) {}

// Only the matrices vary in size, so one assignment shows the size of everything else.
void FileTarget::size_the_rest() {
  Assignment floats;
  for (const auto& [role, tensor] : weights_.tensors()) {
    if (is_matrix(role)) floats.emplace(role, half_);
  }
  const Layout layout = lay_out(floats);
  other_bytes_ = std::ssize(labelled(0, floats).header(layout.tensors)) + layout.data_bytes() -
                 all_matrix_bytes(floats);
}

Codec FileTarget::codec(std::string_view name) const {
  if (const Codec* found = find_ggml_codec(name)) return *found;
  refuse("GGUF has no type {:?} that bitwright writes; choose from {}", name,
         fmt::join(ggml_codecs() | std::views::transform(&Codec::name), ", "));
}

Codec FileTarget::codec_for_bits(int bits, std::optional<int> group) const {
  if (bits == 16) return half_;
  for (const std::string_view name : group ? kByBitsAndGroup : kByBits) {
    Codec found = codec(name);
    if (found.bits == bits && group.value_or(found.group) == found.group) return found;
  }
  refuse(
      "GGUF has no type of {} bits{}. It has 2, 3 and 6 bits in groups of 16; 4, 5 and 8 bits "
      "in groups of 32; and 16 bits",
      bits, group ? fmt::format(" in groups of {}", *group) : "");
}

std::vector<Codec> FileTarget::default_menu() const {
  std::vector<Codec> menu;
  menu.reserve(kMenu.size() + 1);
  for (const std::string_view name : kMenu) menu.push_back(codec(name));
  menu.push_back(half_);
  return menu;
}

bool FileTarget::accepts(Role role, const Codec& codec) const {
  return find_ggml_codec(codec.name) != nullptr && weights_.shape(role).cols % codec.block == 0;
}

std::vector<Codec> FileTarget::last_resorts() const {
  return {codec("IQ1_S"), codec("IQ1_M"), codec("Q2_0")};
}

std::optional<std::string> FileTarget::oldest_runtime(const Assignment& assignment) const {
  std::optional<Release> release = since();
  for (const auto& [role, codec] : assignment) {
    if (codec.rotation) release = std::max(release.value_or(Release::B11556), Release::B11556);
    if (codec.is_new) release = Release::Newer;
  }
  return release ? std::optional<std::string>(release_name(*release)) : std::nullopt;
}

std::int64_t FileTarget::file_bytes(const Assignment& assignment) const {
  std::int64_t bytes = other_bytes_ + all_matrix_bytes(assignment);
  const auto rotates = [](const auto& entry) { return entry.second.rotation != nullptr; };
  if (bytes > shard_bytes_ || std::ranges::any_of(assignment, rotates)) {
    bytes = 0;
    for (const Shard& shard : shards_of(labelled(0, assignment), lay_out(assignment), shard_bytes_))
      bytes += shard.bytes();
  }
  return bytes + tower().bytes;
}

std::optional<std::string> FileTarget::preset_of(const Assignment& assignment,
                                                 std::string_view asked) const {
  const Preset* tag =
      tag_of(weights_, assignment, preset_bytes_, asked.empty() ? nullptr : &find_preset(asked));
  return tag != nullptr ? std::optional<std::string>(tag->name) : std::nullopt;
}

Json FileTarget::plain_config() const { return nullptr; }

std::unique_ptr<Writer> FileTarget::create(const Destination& to,
                                           const Assignment& assignment) const {
  Layout layout = lay_out(assignment);
  const Preset* tag =
      to.preset.empty() ? tag_of(weights_, assignment, preset_bytes_) : &find_preset(to.preset);
  const Preset& preset = tag != nullptr ? *tag : commonest_preset(weights_, assignment);
  std::vector<Shard> shards =
      shards_of(labelled(preset.file_type, assignment), layout, shard_bytes_);
  const fs::path file = to.folder / (to.file_name.empty() ? file_name_ : to.file_name);
  return make_writer(file, std::move(shards), std::move(layout),
                     [this, to] { write_beside(to.folder / file_name_); });
}

const GgmlType& FileTarget::matrix_type(const Assignment& assignment, Role role) const {
  const auto found = assignment.find(role);
  if (found == assignment.end() || !accepts(role, found->second)) {
    fail("{} was given no type that GGUF can store it in", to_string(role));
  }
  return ggml_type(found->second);
}

std::int64_t FileTarget::all_matrix_bytes(const Assignment& assignment) const {
  std::int64_t total = 0;
  for (const auto& [role, codec] : assignment) total += matrix_bytes(role, codec);
  return total;
}

Metadata FileTarget::labelled(std::int64_t file_type, const Assignment& assignment) const {
  Metadata labelled = metadata();
  labelled.add_count("general.file_type", file_type);
  add_rotation(labelled, *this, weights_, assignment);
  return labelled;
}

}  // namespace bitwright::gguf
