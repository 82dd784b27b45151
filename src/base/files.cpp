#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>

#include "base/error.h"

namespace bitwright {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

struct Mappings {
  std::mutex mutex;
  std::map<const std::byte*, const std::byte*> ends;  // of each MappedFile, by its start
};

Mappings& mappings() {
  static auto& instance = *new Mappings;  // a static MappedFile may outlive any other static
  return instance;
}

}  // namespace

std::string read_text(const fs::path& path) {
  const MappedFile file(path);
  std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return std::string(text);
}

void write_text(const fs::path& path, std::string_view text) {
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), getpid());
  try {
    RandomAccessFile file(partial, 0);
    file.write(0, std::as_bytes(std::span(text)));
    file.sync();
    fs::rename(partial, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

MappedFile::MappedFile(const fs::path& path) {
  std::error_code error;
  const std::size_t size = fs::file_size(path, error);
  if (error) refuse("cannot read {}: {}", path.string(), error.message());
  if (size == 0) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse("cannot read {}: {}", path.string(), last_error());
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const std::string cause = last_error();
  close(descriptor);
  if (address == MAP_FAILED) fail("cannot map {}: {}", path.string(), cause);
  bytes_ = {static_cast<const std::byte*>(address), size};
  const std::scoped_lock lock(mappings().mutex);
  mappings().ends[bytes_.data()] = bytes_.data() + size;
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  const std::scoped_lock lock(mappings().mutex);
  mappings().ends.erase(bytes_.data());
  munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

// A fault also maps the cached pages around it, as far as its page table reaches. With many small
// tensors those would add up to a good part of the file, so they go too.
void release_pages(std::span<const std::byte> mapped) {
  static const auto page = static_cast<std::ptrdiff_t>(sysconf(_SC_PAGESIZE));
  const std::ptrdiff_t reach = page * page / 8;
  const auto past = [](const std::byte* at, std::ptrdiff_t unit) {
    return reinterpret_cast<std::intptr_t>(at) % unit;
  };
  const std::byte* first = mapped.data() - past(mapped.data(), page);
  const std::byte* end = mapped.data() + mapped.size();
  {
    const std::scoped_lock lock(mappings().mutex);
    auto file = mappings().ends.upper_bound(first);
    if (file != mappings().ends.begin() && first < std::prev(file)->second) {
      --file;
      first -= std::min(past(first, reach), first - file->first);
      end += std::min(reach - 1 - past(end - 1, reach), file->second - end);
    }
  }
  madvise(const_cast<std::byte*>(first), end - first, MADV_DONTNEED);
}

void fetch_pages(std::span<const std::byte> mapped) {
  constexpr std::size_t kAtOnce = 1 << 17;  // Linux reads no more than its window for one call
  const auto past = reinterpret_cast<std::intptr_t>(mapped.data()) % sysconf(_SC_PAGESIZE);
  const std::span pages(const_cast<std::byte*>(mapped.data() - past), mapped.size() + past);
  for (std::size_t first = 0; first < pages.size(); first += kAtOnce)
    madvise(&pages[first], std::min(kAtOnce, pages.size() - first), MADV_WILLNEED);
}

void sync_file(const fs::path& path) {
  const auto size = static_cast<std::int64_t>(fs::file_size(path));
  RandomAccessFile(path, size, RandomAccessFile::Old::Keep).sync();
}

RandomAccessFile::RandomAccessFile(const fs::path& path, std::int64_t size, Old old)
    : path_(path),
      descriptor_(open(path.c_str(),
                       O_RDWR | O_CREAT | (old == Old::Drop ? O_TRUNC : 0) | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("cannot create {}: {}", path.string(), last_error());
  if (ftruncate(descriptor_, size) != 0) {
    const std::string cause = last_error();
    close(descriptor_);
    fail("cannot write {}: {}", path.string(), cause);
  }
}

RandomAccessFile::~RandomAccessFile() { close(descriptor_); }

void RandomAccessFile::write(std::int64_t offset, std::span<const std::byte> bytes) {
  for (std::int64_t written = 0; written < std::ssize(bytes);) {
    const ssize_t done =
        pwrite(descriptor_, &bytes[written], bytes.size() - written, offset + written);
    if (done < 0) fail("cannot write {}: {}", path_.string(), last_error());
    written += done;
  }
#ifdef __linux__
  // The disk then works while we compute, and leaves little for the next sync to wait for.
  constexpr std::int64_t kLarge = 1 << 18;
  if (std::ssize(bytes) >= kLarge)
    sync_file_range(descriptor_, offset, std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
#endif
}

void RandomAccessFile::read(std::int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (done < 0) fail("cannot read {}: {}", path_.string(), last_error());
    if (done == 0) fail("cannot read {}: it ends early", path_.string());
    offset += done;
    bytes = bytes.subspan(done);
  }
}

void RandomAccessFile::sync() {
  if (fsync(descriptor_) != 0) fail("cannot write {}: {}", path_.string(), last_error());
}

}  // namespace bitwright
