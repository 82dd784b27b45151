#pragma once

#include <map>
#include <set>

#include "round/round_model.h"
#include "source/role_json.h"
#include "target/target.h"

namespace bitwright {

/// For the ranks that leave writing to the leader.
class NoWriter final : public Writer {
 public:
  void write_rows(Role /*role*/, std::int64_t /*first_row*/, const Quantized& /*rows*/) override {}
  void write_floats(Role /*role*/, std::span<const float> /*values*/) override {}
  void adopt(Role /*role*/) override {}
  void sync() override {}
  void finish() override {}
};

/// Passes rounded tensors to a Writer, and notes what a later one would have to be told.
class WriterSink final : public TensorSink {
 public:
  WriterSink(const Target& target, Writer& writer) : target_(target), writer_(writer) {}

  [[nodiscard]] FloatType float_type(Role role) const override { return target_.float_type(role); }
  [[nodiscard]] float stored_centre(Role role) const override {
    return target_.stored_centre(role);
  }

  void write_rows(Role role, std::int64_t first_row, const Quantized& rows) override {
    writer_.write_rows(role, first_row, rows);
    written_.insert(role);
  }
  void write_floats(Role role, std::span<const float> values) override {
    writer_.write_floats(role, values);
    written_.insert(role);
  }
  void write_input_range(Role role, float largest) override {
    writer_.write_input_range(role, largest);
    input_ranges_[role] = largest;
  }
  void write_cache_range(int layer, float largest_key, float largest_value) override {
    writer_.write_cache_range(layer, largest_key, largest_value);
    cache_ranges_[layer] = {largest_key, largest_value};
  }

  /// For a savepoint between two layers, when no tensor is half written.
  [[nodiscard]] Json save() const {
    writer_.sync();
    return {{"written", written_}, {"inputs", input_ranges_}, {"caches", cache_ranges_}};
  }

  void restore(const Json& saved) {
    for (const Role role : saved.at("written").get_to(written_)) writer_.adopt(role);
    for (const auto& [role, largest] : saved.at("inputs").get_to(input_ranges_))
      writer_.write_input_range(role, largest);
    for (const auto& [layer, largest] : saved.at("caches").get_to(cache_ranges_)) {
      writer_.write_cache_range(layer, largest.first, largest.second);
    }
  }

 private:
  const Target& target_;
  Writer& writer_;
  std::set<Role> written_;
  std::map<Role, float> input_ranges_;
  std::map<int, std::pair<float, float>> cache_ranges_;
};

}  // namespace bitwright
