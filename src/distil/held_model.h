#pragma once

#include <set>

#include "distil/row_file.h"
#include "round/round_model.h"

namespace bitwright {

/// Keeps rounded tensors unpacked in a folder, on their way to another sink. Ranges pass at once.
/// What an earlier run left in the folder counts as written.
class HeldModel final : public TensorSink {
 public:
  HeldModel(const Source& source, const RoundingPlan& plan, fs::path folder, TensorSink& next);

  [[nodiscard]] FloatType float_type(Role role) const override { return next_.float_type(role); }
  [[nodiscard]] float stored_centre(Role role) const override { return next_.stored_centre(role); }
  void write_rows(Role role, std::int64_t first_row, const Quantized& rows) override;
  void write_floats(Role role, std::span<const float> values) override;
  void write_input_range(Role role, float largest) override {
    next_.write_input_range(role, largest);
  }
  void write_cache_range(int layer, float largest_key, float largest_value) override {
    next_.write_cache_range(layer, largest_key, largest_value);
  }

  /// Flushes what was written since the last call.
  void sync();

  /// Float32 for a tensor that is not a matrix.
  [[nodiscard]] const Codec& codec(Role role) const;

  /// Safe to call from several threads.
  [[nodiscard]] Quantized load(Role role, Rows rows) const;

  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] TensorSink& next() const { return next_; }

 private:
  [[nodiscard]] fs::path whole_file(Role role, std::string_view array, std::uintmax_t size) const;

  const Source& source_;
  const RoundingPlan& plan_;
  fs::path folder_;
  TensorSink& next_;
  std::set<fs::path> unsynced_;
};

}  // namespace bitwright
