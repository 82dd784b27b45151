#include "base/savepoints.h"

#include <map>
#include <string>
#include <utility>

namespace bitwright {
namespace {

// CBOR, because JSON has no infinity.
constexpr const char* kIndex = "values.cbor";
constexpr int kWorkForEachSaving = 20;

// The index goes first, so that it never speaks of files that are gone.
void remove_savepoint(const fs::path& files) {
  fs::remove(files / kIndex);
  fs::remove_all(files);
}

}  // namespace

Savepoints::Savepoints(fs::path folder, std::uint64_t key, Fill owner, Ranks ranks)
    : folder_(std::move(folder)), key_(key), owner_(std::move(owner)), ranks_(std::move(ranks)) {
  std::map<int, Json> own;
  for (const int side : {0, 1}) {
    const fs::path file = files_of(side) / kIndex;
    if (!fs::exists(file)) continue;
    Json index = Json::from_cbor(read_text(file), true, /*allow_exceptions=*/false);
    if (index.is_object() && index["key"] == key) own[index["serial"]] = std::move(index["values"]);
  }
  // No rank is more than one ahead of another, and then it still has the one before.
  const int latest = own.empty() ? 0 : own.rbegin()->first;
  serial_ = latest;
  for (const int other : ranks_.gather(latest)) serial_ = std::min(serial_, other);
  if (!ranks_.all(own.contains(serial_))) {
    clear();
    return;
  }
  remove_savepoint(files_of(serial_ + 1));
  found_ = {std::move(own[serial_]), files_of(serial_)};
}

bool Savepoints::offer(const Fill& fill) {
  if (!ranks_.all(Clock::now() >= due_)) return false;
  save(fill);
  return true;
}

void Savepoints::save(const Fill& fill) {
  if (folder_.empty()) return;
  const Clock::time_point start = Clock::now();
  const fs::path files = files_of(serial_ + 1);
  remove_savepoint(files);
  fs::create_directories(files);
  Json values = Json::object();
  fill(values, files);
  owner_(values, files);
  for (const fs::directory_entry& entry : fs::directory_iterator(files)) sync_file(entry.path());

  std::string encoded;
  Json::to_cbor({{"key", key_}, {"serial", serial_ + 1}, {"values", std::move(values)}}, encoded);
  write_text(files / kIndex, encoded);
  ranks_.wait();
  remove_savepoint(files_of(serial_++));
  due_ = Clock::now() + kWorkForEachSaving * (Clock::now() - start);
}

void Savepoints::clear() {
  found_.reset();
  serial_ = 0;
  if (folder_.empty()) return;
  for (const int side : {0, 1}) remove_savepoint(files_of(side));
  fs::remove_all(folder_);
}

}  // namespace bitwright
