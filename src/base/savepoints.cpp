#include "base/savepoints.h"

#include <string>
#include <utility>

namespace bitwright {
namespace {

// CBOR, because JSON has no infinity.
constexpr const char* kIndex = "values.cbor";
constexpr int kWorkForEachSaving = 20;

}  // namespace

Savepoints::Savepoints(fs::path folder, std::uint64_t key, Fill owner)
    : folder_(std::move(folder)), key_(key), owner_(std::move(owner)) {
  if (!fs::exists(folder_ / kIndex)) return;
  Json index = Json::from_cbor(read_text(folder_ / kIndex), true, /*allow_exceptions=*/false);
  if (!index.is_object() || index["key"] != key) {
    clear();
    return;
  }
  side_ = index["side"];
  found_ = {std::move(index["values"]), folder_ / std::to_string(side_)};
}

bool Savepoints::offer(const Fill& fill) {
  if (Clock::now() < due_) return false;
  save(fill);
  return true;
}

void Savepoints::save(const Fill& fill) {
  if (folder_.empty()) return;
  const Clock::time_point start = Clock::now();
  const fs::path files = folder_ / std::to_string(1 - side_);
  fs::remove_all(files);
  fs::create_directories(files);
  Json values = Json::object();
  fill(values, files);
  owner_(values, files);
  for (const fs::directory_entry& entry : fs::directory_iterator(files)) sync_file(entry.path());

  std::string encoded;
  Json::to_cbor({{"key", key_}, {"side", 1 - side_}, {"values", std::move(values)}}, encoded);
  write_text(folder_ / kIndex, encoded);
  fs::remove_all(folder_ / std::to_string(std::exchange(side_, 1 - side_)));
  due_ = Clock::now() + kWorkForEachSaving * (Clock::now() - start);
}

void Savepoints::clear() {
  found_.reset();
  if (folder_.empty()) return;
  fs::remove(folder_ / kIndex);
  fs::remove_all(folder_);
}

}  // namespace bitwright
