#include "measure/rounded_weights.h"

#include "base/error.h"
#include "round/round_tensor.h"
#include "round/rounded_inputs.h"
#include "round/stage_sums.h"

namespace bitwright {

RoundedWeights::RoundedWeights(const Context& context, const Architecture& architecture,
                               const Weights& source, Rounding rounding, fs::path folder)
    : source_{context, architecture, source}, rounding_(rounding), folder_(std::move(folder)) {}

fs::path RoundedWeights::path_of(Role role, const Codec& codec) const {
  return folder_ / fmt::format("{}.{}", to_string(role), codec.name);
}

void RoundedWeights::save(Role role, const Codec& codec) {
  const fs::path path = path_of(role, codec);
  if (saved_.contains(path)) return;
  fs::remove(path);
  RandomAccessFile file(path, 0);
  source_.for_each_slab(role, [&](std::int64_t first, const Tensor& rows) {
    const Tensor values =
        to_host(rounded_values(codec, rows, {.search = rounding_ != Rounding::Nearest}));
    file.write(first * rows.size(1) * rows.element_size(), std::as_bytes(elements(values)));
  });
  saved_.insert(path);
}

bool RoundedWeights::round(const std::vector<Role>& roles, const Codec& codec) {
  try {
    for (const Role role : roles) save(role, codec);
  } catch (const InputError&) {  // the source has been read before, so this is an overflow
    return false;
  }
  for (const Role role : roles) codecs_[role] = codec;
  return true;
}

void RoundedWeights::restore(const std::vector<Role>& roles) {
  for (const Role role : roles) codecs_.erase(role);
}

void RoundedWeights::prune() {
  std::set<fs::path> used;
  for (const auto& [role, codec] : codecs_) used.insert(path_of(role, codec));
  for (const fs::path& path : saved_) {
    if (!used.contains(path)) fs::remove(path);
  }
  saved_ = std::move(used);
}

void RoundedWeights::read(Role role, std::int64_t first_row, std::span<float> values) const {
  const auto found = codecs_.find(role);
  if (found == codecs_.end()) return source_.weights.read(role, first_row, values);
  const MappedFile file(path_of(role, found->second));
  load_floats(FloatType::F32, file.bytes().subspan(first_row * shape(role).cols * sizeof(float)),
              values);
}

Tensor RoundedWeights::input(Role role, const Tensor& x) {
  const auto found = codecs_.find(role);
  if (found == codecs_.end() || found->second.inputs == InputKind::Float) return x;
  return with_rounded_inputs(input_rounding_for(found->second.inputs, largest_element(x)), x);
}

}  // namespace bitwright
