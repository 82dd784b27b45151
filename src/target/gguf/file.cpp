#include "target/gguf/file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <set>

#include "base/error.h"

namespace bitwright::gguf {
namespace {

constexpr std::uint32_t kMaxRank = 4;
constexpr std::uint64_t kMaxAlignment = 1 << 30;
constexpr std::uint64_t kMaxParts = 99999;

// The bytes of each ValueType; 0 where they vary.
constexpr std::array<std::uint64_t, 13> kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// Takes things off the front of some bytes, and never reads past their end.
class Cursor {
 public:
  Cursor(std::span<const std::byte> bytes, const fs::path& path)
      : rest_(bytes), path_(path.string()) {}

  [[nodiscard]] std::span<const std::byte> rest() const { return rest_; }

  [[noreturn]] void reject(std::string_view fault) const {
    refuse("{} is damaged or cut short: {}. Download or write it again", path_, fault);
  }

  std::span<const std::byte> take(std::uint64_t count, std::uint64_t width = 1) {
    if (count > rest_.size() / width) reject("it ends inside its header");
    const auto taken = rest_.first(count * width);
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  template <class Number>
  Number number() {
    Number value{};
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::uint64_t count(std::uint64_t limit, std::string_view what) {
    const auto value = number<std::uint64_t>();
    if (value > limit)
      reject(fmt::format("it claims {} {}, and the limit is {}", value, what, limit));
    return value;
  }

  // Names reach the terminal and JSON, and every real one is printable ASCII.
  std::string name() {
    const auto bytes = take(count(kMaxNameBytes, "bytes in a name"));
    std::string text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (!std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) {
      reject(fmt::format("the name {:?} is not plain ASCII", text));
    }
    return text;
  }

  Value value() {
    const ValueType type = value_type();
    const auto start = rest_;
    if (type == ValueType::Array) {
      const ValueType element = value_type();
      skip(element, number<std::uint64_t>());
    } else {
      skip(type, 1);
    }
    return {.type = type, .bytes = start.first(start.size() - rest_.size())};
  }

 private:
  ValueType value_type() {
    const auto id = number<std::uint32_t>();
    if (id >= kValueBytes.size()) reject(fmt::format("a value has the unknown type {}", id));
    return static_cast<ValueType>(id);
  }

  void skip(ValueType type, std::uint64_t count) {
    if (type == ValueType::Array) reject("a list holds lists");
    if (type == ValueType::String) {
      for (std::uint64_t i = 0; i < count; ++i) take(number<std::uint64_t>());
    } else {
      take(count, kValueBytes[static_cast<std::size_t>(type)]);
    }
  }

  std::span<const std::byte> rest_;
  std::string path_;
};

void read_signature(Cursor& cursor, const fs::path& path) {
  const std::string_view start(reinterpret_cast<const char*>(cursor.rest().data()),
                               cursor.rest().size());
  if (start.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not a model; run `git lfs pull`", path.string());
  }
  if (!start.starts_with(kMagic)) refuse("{} is not a GGUF file", path.string());
  cursor.take(kMagic.size());
  const auto version = cursor.number<std::uint32_t>();
  if (version != 2 && version != 3) {
    refuse("{} is GGUF version {}; only the little-endian versions 2 and 3 can be read",
           path.string(), version);
  }
}

std::optional<std::uint64_t> find_count(const File& file, std::string_view key,
                                        const Cursor& cursor) {
  if (!file.values.contains(key)) return std::nullopt;
  const std::optional<std::int64_t> value = file.count(key);
  if (!value) cursor.reject(fmt::format("{} is not an integer", key));
  return *value;
}

TensorRecord read_record(Cursor& cursor, const fs::path& path) {
  TensorRecord record{.name = cursor.name()};
  const auto rank = cursor.number<std::uint32_t>();
  if (rank > kMaxRank) cursor.reject(fmt::format("{} has {} dimensions", record.name, rank));
  std::uint64_t weights = 1;
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    const auto size = cursor.count(kMaxWeights / weights, "entries along a dimension");
    weights *= std::max<std::uint64_t>(size, 1);
    record.shape.insert(record.shape.begin(), static_cast<std::int64_t>(size));
  }
  const auto id = cursor.number<std::uint32_t>();
  const GgmlType* type = find_ggml_type(id);
  if (type == nullptr) {
    refuse("{}: {} has type {}, which is not in llama.cpp as this version knows it", path.string(),
           record.name, id);
  }
  if (record.cols() % type->block != 0) {
    cursor.reject(
        fmt::format("the rows of {} are not whole blocks of {}", record.name, type->name));
  }
  record.type = *type;
  record.offset = cursor.number<std::int64_t>();
  return record;
}

// Gives each record its bytes, in the order in which they lie.
std::vector<StoredTensor> locate(std::vector<TensorRecord> records, std::span<const std::byte> data,
                                 std::int64_t alignment, const Cursor& cursor) {
  std::ranges::stable_sort(records, {}, &TensorRecord::offset);
  std::vector<StoredTensor> tensors;
  std::int64_t end = 0;
  for (TensorRecord& record : records) {
    if (record.offset < end || record.offset % alignment != 0) {
      cursor.reject(fmt::format("{} overlaps what is before it, or is misaligned", record.name));
    }
    if (record.bytes() > std::ssize(data) - record.offset) {
      cursor.reject(fmt::format("{} passes the end of the file", record.name));
    }
    end = record.offset + record.bytes();
    const auto bytes = data.subspan(record.offset, record.bytes());
    tensors.push_back({.record = std::move(record), .bytes = bytes});
  }
  return tensors;
}

struct Part {
  File file;
  std::uint64_t index = 0;
  std::uint64_t count = 1;
};

Part open_part(const fs::path& path) {
  File file;
  const auto bytes = file.parts.emplace_back(std::make_unique<MappedFile>(path))->bytes();
  file.paths.push_back(path);
  Cursor cursor(bytes, path);
  read_signature(cursor, path);
  const std::uint64_t tensors = cursor.count(kMaxTensors, "tensors");
  const std::uint64_t keys = cursor.count(kMaxKeys, "keys");
  for (std::uint64_t i = 0; i < keys; ++i) {
    const std::string key = cursor.name();
    if (!file.values.emplace(key, cursor.value()).second) {
      cursor.reject(fmt::format("the key {} comes twice", key));
    }
  }
  if (const auto found = file.values.find("general.architecture"); found != file.values.end()) {
    if (found->second.type != ValueType::String) cursor.reject("its architecture is not text");
    file.architecture = Cursor(found->second.bytes, path).name();
  }
  std::vector<TensorRecord> records;
  while (records.size() < tensors) records.push_back(read_record(cursor, path));

  const std::uint64_t claimed = find_count(file, "general.alignment", cursor).value_or(kAlignment);
  if (!std::has_single_bit(claimed) || claimed > kMaxAlignment) {
    cursor.reject(fmt::format("its alignment is {}", claimed));
  }
  file.alignment = static_cast<std::int64_t>(claimed);
  file.header_bytes = std::ssize(bytes) - std::ssize(cursor.rest());
  const std::int64_t start = padded(file.header_bytes, file.alignment);
  const auto data = bytes.subspan(std::min<std::int64_t>(start, std::ssize(bytes)));
  file.tensors = locate(std::move(records), data, file.alignment, cursor);

  const std::uint64_t index = find_count(file, "split.no", cursor).value_or(0);
  const std::uint64_t count = find_count(file, "split.count", cursor).value_or(1);
  if (count > kMaxParts) cursor.reject(fmt::format("it claims {} parts", count));
  return {.file = std::move(file), .index = index, .count = count};
}

// The parts find one another by name alone.
File open_parts(const fs::path& path, std::uint64_t index, std::uint64_t count) {
  std::string stem = path.string();
  const std::string suffix = part_suffix(index, count);
  if (!stem.ends_with(suffix)) {
    refuse("{} is one part of a split model, so its name must end in {}", stem, suffix);
  }
  stem.resize(stem.size() - suffix.size());
  for (std::uint64_t i = 0; i < count; ++i) {
    if (const std::string name = stem + part_suffix(i, count); !fs::exists(name))
      refuse("{} is missing, and the model needs all of its {} parts", name, count);
  }
  File whole = open_part(stem + part_suffix(0, count)).file;
  for (std::uint64_t i = 1; i < count; ++i) {
    File part = open_part(stem + part_suffix(i, count)).file;
    std::ranges::move(part.parts, std::back_inserter(whole.parts));
    whole.paths.push_back(part.paths.front());
    std::ranges::move(part.tensors, std::back_inserter(whole.tensors));
  }
  return whole;
}

}  // namespace

std::string part_suffix(std::uint64_t index, std::uint64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

std::int64_t File::bytes() const {
  std::int64_t total = 0;
  for (const auto& part : parts) total += std::ssize(part->bytes());
  return total;
}

std::optional<std::int64_t> File::count(std::string_view key) const {
  using enum ValueType;
  const auto found = values.find(key);
  if (found == values.end()) return std::nullopt;
  const auto& [type, bytes] = found->second;
  if (type == F32 || type == F64 || type == String || type == Array) return std::nullopt;
  std::int64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

std::vector<std::int32_t> File::integers(std::string_view key) const {
  const auto found = values.find(key);
  if (found == values.end() || found->second.type != ValueType::Array) return {};
  Cursor cursor(found->second.bytes, paths.front());
  if (static_cast<ValueType>(cursor.number<std::uint32_t>()) != ValueType::I32) return {};
  std::vector<std::int32_t> all(cursor.number<std::uint64_t>());
  for (std::int32_t& value : all) value = cursor.number<std::int32_t>();
  return all;
}

std::vector<std::string> File::texts(std::string_view key) const {
  const auto found = values.find(key);
  if (found == values.end()) return {};
  Cursor cursor(found->second.bytes, paths.front());
  ValueType type = found->second.type;
  std::uint64_t left = 1;
  if (type == ValueType::Array) {
    type = static_cast<ValueType>(cursor.number<std::uint32_t>());
    left = cursor.number<std::uint64_t>();
  }
  std::vector<std::string> all;
  for (; type == ValueType::String && left > 0; --left) {
    const auto bytes = cursor.take(cursor.number<std::uint64_t>());
    all.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  return all;
}

File open_file(const fs::path& path) {
  Part part = open_part(path);
  File file = part.count > 1 ? open_parts(path, part.index, part.count) : std::move(part.file);
  std::set<std::string_view> names;
  for (const StoredTensor& tensor : file.tensors) {
    if (!names.insert(tensor.record.name).second) {
      refuse("{} is damaged: the tensor {} comes twice", path.string(), tensor.record.name);
    }
  }
  return file;
}

}  // namespace bitwright::gguf
