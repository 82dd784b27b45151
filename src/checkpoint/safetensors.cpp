// One file: a little-endian u64 length, a JSON header of that length, then the data.
#include "checkpoint/safetensors.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

constexpr std::size_t kLengthBytes = 8;

std::string_view header_text(std::span<const std::byte> file, std::string_view origin) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the weights; run `git lfs pull`", origin);
  }
  if (text.size() < kLengthBytes) refuse("{} is cut short, at {} bytes", origin, text.size());
  std::uint64_t length = 0;
  std::memcpy(&length, text.data(), kLengthBytes);
  if (length > kMaxSafetensorsHeader) {
    refuse("{} is not a safetensors file: its header would take {} bytes, and the limit is {}",
           origin, length, kMaxSafetensorsHeader);
  }
  if (length > text.size() - kLengthBytes) refuse("{} is cut short within its header", origin);
  return text.substr(kLengthBytes, length);
}

std::optional<std::vector<std::int64_t>> counts(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<std::int64_t>() >= 0;
  };
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, is_count)) {
    return std::nullopt;
  }
  return list->get<std::vector<std::int64_t>>();
}

StoredTensor parse_tensor(const std::string& name, const Json& entry,
                          std::span<const std::byte> data, std::string_view origin) {
  const auto shape = counts(entry, "shape");
  const auto offsets = counts(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !entry.value("dtype", Json()).is_string()) {
    refuse("{}: {} needs a dtype, a shape and two data_offsets", origin, name);
  }
  const auto& dtype_name = entry["dtype"].get_ref<const std::string&>();
  const auto dtype = parse_dtype(dtype_name);
  if (!dtype) refuse("{}: {} has the unsupported type {}", origin, name, dtype_name);
  const std::int64_t begin = offsets->front();
  const std::int64_t end = offsets->back();
  if (tensor_bytes(*dtype, *shape) != end - begin) {
    refuse("{}: the offsets of {} do not fit its type and shape", origin, name);
  }
  if (end > std::ssize(data)) {
    refuse("{} is cut short: {} passes its end by {} bytes", origin, name, end - std::ssize(data));
  }
  return {name, *dtype, *shape, data.subspan(begin, end - begin)};
}

SafetensorsMetadata parse_metadata(const Json& metadata, std::string_view origin) {
  if (metadata.is_null()) return {};
  if (!metadata.is_object() || !std::ranges::all_of(metadata, &Json::is_string)) {
    refuse("{}: __metadata__ must map strings to strings", origin);
  }
  return metadata.get<SafetensorsMetadata>();
}

void check_coverage(const std::vector<StoredTensor>& tensors, std::span<const std::byte> data,
                    std::string_view origin) {
  const std::byte* next = data.data();
  for (const StoredTensor& tensor : tensors) {
    if (tensor.bytes.data() < next) refuse("{}: {} overlaps another tensor", origin, tensor.name);
    if (tensor.bytes.data() > next) refuse("{}: there is a gap before {}", origin, tensor.name);
    next += tensor.bytes.size();
  }
  const std::ptrdiff_t surplus = data.data() + data.size() - next;
  if (surplus != 0) refuse("{} has {} bytes after its last tensor", origin, surplus);
}

}  // namespace

SafetensorsContents parse_safetensors(std::span<const std::byte> file, std::string_view origin) {
  const std::string_view text = header_text(file, origin);
  const Json header = parse_json(text, fmt::format("the header of {}", origin));
  if (!header.is_object()) refuse("the header of {} is not a JSON object", origin);
  const auto data = file.subspan(kLengthBytes + text.size());

  SafetensorsContents contents;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      contents.metadata = parse_metadata(entry, origin);
    } else {
      contents.tensors.push_back(parse_tensor(name, entry, data, origin));
    }
  }
  std::ranges::stable_sort(contents.tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.bytes.data(), tensor.bytes.size());
  });
  check_coverage(contents.tensors, data, origin);
  return contents;
}

}  // namespace bitwright
