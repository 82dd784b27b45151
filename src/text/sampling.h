#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/packing.h"

namespace bitwright {

/// The distinct passages with the least hashes that fit in `max_bytes`: a uniform sample of text of
/// any length, which does not depend on its order.
class PassageSample {
 public:
  struct Entry {
    Document passage;
    std::int64_t position = 0;
    std::int64_t copies = 0;
  };

  explicit PassageSample(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  void add(const Passage& passage);

  /// In the order in which they first came.
  [[nodiscard]] std::vector<Entry> entries() &&;

 private:
  std::map<std::uint64_t, Entry> entries_;  ///< By hash.
  std::uint64_t ceiling_ = UINT64_MAX;      ///< The least hash that was turned out.
  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::int64_t added_ = 0;
};

/// Evenly spaced stretches of a text of any length. When there would be more than twice `count`,
/// every other one goes; until then they are the whole text.
class StretchSample {
 public:
  StretchSample(std::size_t stretch_bytes, std::size_t count)
      : stretch_bytes_(stretch_bytes), count_(count) {}

  void append(std::string_view text);

  [[nodiscard]] bool is_whole() const { return stride_ == 1; }
  [[nodiscard]] std::int64_t text_bytes() const { return text_bytes_; }

  /// The last may be short.
  [[nodiscard]] const std::vector<std::string>& stretches() const { return stretches_; }

 private:
  std::size_t stretch_bytes_;
  std::size_t count_;
  std::vector<std::string> stretches_;
  std::int64_t stride_ = 1;
  std::int64_t current_ = -1;  ///< The number of the stretch that the text has reached.
  std::size_t room_ = 0;       ///< In that stretch.
  std::int64_t text_bytes_ = 0;
};

}  // namespace bitwright
