#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "codec/encode.h"
#include "family/registry.h"
#include "support/refusal.h"
#include "support/tiny_model.h"
#include "target/stored_model.h"
#include "target/target.h"

namespace bitwright {

inline std::vector<float> read_all(const Weights& weights, Role role) {
  std::vector<float> values(weights.shape(role).size());
  weights.read(role, 0, values);
  return values;
}

inline void edit_config(const fs::path& folder, const std::function<void(Json&)>& edit) {
  Json config = read_json(folder / "config.json");
  edit(config);
  write_json(folder / "config.json", config);
}

/// Makes an encoder of a tiny model, as AutoModel saves one.
inline void remove_head(TinyModel& model) {
  std::map<std::string, TinyTensor> tensors;
  for (const auto& [name, tensor] : model.tensors) {
    if (name.starts_with("model.")) tensors[name.substr(6)] = tensor;
  }
  model.tensors = tensors;
}

/// A tiny source, a target for it, and the folders that it writes.
class Export : public Progress {
 public:
  using Values = std::map<Role, std::vector<float>>;

  Export(const TinyOptions& model, const TargetOptions& options)
      : source(view_for({(write_tiny_model(dir / "source", model), dir / "source"), identify},
                        options)),
        target(make_target(source, options, *this)) {}

  void warn(const std::string& message) override { warnings.push_back(message); }

  /// Gives the units `menu`'s types in turn, or floats where the runtime refuses.
  [[nodiscard]] Assignment assign(const std::vector<std::string>& menu) const {
    Assignment assignment;
    std::size_t next = 0;
    for (const std::vector<Role>& unit : target->units()) {
      const Codec codec = target->codec(menu[next++ % menu.size()]);
      const bool fits =
          std::ranges::all_of(unit, [&](Role r) { return target->accepts(r, codec); });
      for (const Role role : unit) assignment[role] = fits ? codec : target->codec("bf16");
    }
    return assignment;
  }

  /// Starts a new `out`, and writes all but ranges, last rows first. Leaves the values in
  /// `written`.
  std::unique_ptr<Writer> write_tensors(const Assignment& assignment) {
    out = dir / fmt::format("out{}", ++count_);
    fs::create_directory(out);
    auto writer = target->create({out}, assignment);
    for (const auto& [role, tensor] : source.tensors()) {
      std::vector<float>& values = written[role] = read_all(source, role);
      if (!is_matrix(role)) {
        writer->write_floats(role, values);
        for (float& value : values) value = round_to(target->float_type(role), value);
        continue;
      }
      const auto [rows, cols] = tensor.shape;
      for (std::int64_t row = (rows - 1) / 128 * 128; row >= 0; row -= 128) {
        const auto part =
            std::span(values).subspan(row * cols, std::min<std::int64_t>(128, rows - row) * cols);
        const Quantized quantized = encode(assignment.at(role), part, cols, {.largest = 0.7F});
        writer->write_rows(role, row, quantized);
        decode(quantized, part);
      }
    }
    return writer;
  }

  /// Returns the config, if the format has one.
  Json write(const Assignment& assignment) {
    const auto writer = write_tensors(assignment);
    for (const auto& [role, codec] : assignment) writer->write_input_range(role, 4);
    writer->finish();
    return fs::exists(out / "config.json") ? read_json(out / "config.json") : Json();
  }

  /// The files have the promised size and types, and read back as what was written.
  void expect_round_trip(const Assignment& assignment) {
    write(assignment);
    const auto stored = open_stored_model(out, source);
    const bool gguf = fs::exists(out / "model.gguf");
    EXPECT_EQ(fs::file_size(out / (gguf ? "model.gguf" : "model.safetensors")),
              target->file_bytes(assignment));
    EXPECT_EQ(stored->bytes(), target->file_bytes(assignment));
    EXPECT_EQ(stored->has(kHead), source.has(kHead));
    for (const auto& [role, values] : written) {
      ASSERT_TRUE(read_all(*stored, role) == values) << to_string(role);
      if (is_matrix(role)) expect_inner_rows(*stored, role);
    }
    if (!gguf) expect_bytes_by_type(assignment);
  }

  /// The message with which `out` is refused.
  [[nodiscard]] std::string refusal_of_out() const {
    return refusal([&] { open_stored_model(out, source); });
  }

  TempDir dir;
  std::vector<std::string> warnings;
  Source source;
  std::unique_ptr<Target> target;
  fs::path out;
  Values written;

 private:
  void expect_bytes_by_type(const Assignment& assignment) const {
    std::map<std::string, std::int64_t> bytes;
    for (const auto& [role, tensor] : source.tensors()) {
      const FloatType type = target->float_type(role);
      if (is_matrix(role)) {
        bytes[assignment.at(role).name] += target->matrix_bytes(role, assignment.at(role));
      } else {
        bytes[float_codec(type).name] += tensor.shape.size() * byte_width(type);
      }
    }
    for (const TensorSummary& tensor : summarize_model(out).tensors) {
      bytes[tensor.type] -= tensor.bytes;
    }
    EXPECT_THAT(bytes, testing::Each(testing::Pair(testing::_, 0)));
  }

  // A range that starts and ends inside words of zero points and blocks of rows.
  void expect_inner_rows(const StoredModel& stored, Role role) const {
    const auto [rows, cols] = stored.shape(role);
    std::vector<float> part((rows / 3) * cols);
    const std::int64_t first = rows / 2 + 3;
    stored.read(role, first, part);
    EXPECT_TRUE(std::equal(part.begin(), part.end(), written.at(role).begin() + first * cols));
  }

  int count_ = 0;
};

}  // namespace bitwright
