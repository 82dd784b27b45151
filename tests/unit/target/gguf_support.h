#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "base/progress.h"
#include "target/gguf/file.h"

namespace bitwright::gguf {

/// Keeps the notes and the warnings of a run.
struct Messages : Progress {
  std::vector<std::string> notes;
  std::vector<std::string> warnings;

  void note(const std::string& message) override { notes.push_back(message); }
  void warn(const std::string& message) override { warnings.push_back(message); }
};

template <class T>
T take(std::span<const std::byte>& bytes) {
  if constexpr (std::is_same_v<T, std::string>) {
    const auto size = take<std::uint64_t>(bytes);
    std::string text(reinterpret_cast<const char*>(bytes.data()), size);
    bytes = bytes.subspan(size);
    return text;
  } else {
    T value{};
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes = bytes.subspan(sizeof value);
    return value;
  }
}

template <class T>
T value_of(const File& file, const std::string& key) {
  auto bytes = file.values.at(key).bytes;
  return take<T>(bytes);
}

template <class T>
std::vector<T> list_of(const File& file, const std::string& key) {
  auto bytes = file.values.at(key).bytes.subspan(sizeof(std::uint32_t));
  std::vector<T> values(take<std::uint64_t>(bytes));
  for (T& value : values) value = take<T>(bytes);
  return values;
}

}  // namespace bitwright::gguf
