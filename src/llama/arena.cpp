#include "llama/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <random>
#include <system_error>
#include <vector>

#include "base/error.h"

namespace bitwright::llama {
namespace {

std::string fresh_name() {
  std::random_device random;
  return fmt::format("bitwright-{:08x}{:08x}", random(), random());
}

int open_file(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  unlink(path.c_str());
  return descriptor;
}

// Linux keeps shm_open's memory in /dev/shm, which has 64 MB in a container.
int open_memory(const std::string& name) {
#ifdef __linux__
  return memfd_create(name.c_str(), MFD_CLOEXEC);
#else
  const int descriptor = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  shm_unlink(name.c_str());
  return descriptor;
#endif
}

// In small pieces, for the same reasons as in Spill::allocate.
bool write_zeros(int descriptor, std::int64_t bytes) {
  const std::vector<std::byte> zeros(1 << 16);
  for (std::int64_t done = 0; done < bytes; done += std::ssize(zeros)) {
    if (pwrite(descriptor, zeros.data(), zeros.size(), done) != std::ssize(zeros)) return false;
  }
  return true;
}

[[noreturn]] void fail_to_share() {
  fail("cannot share memory with llama.cpp: {}", std::generic_category().message(errno));
}

}  // namespace

Arena::Arena(const fs::path& folder)
    : frugal_(!folder.empty()),
      descriptor_(frugal_ ? open_file(folder / fresh_name()) : open_memory("/" + fresh_name())) {
  if (descriptor_ < 0) fail_to_share();
}

void Arena::allocate(std::int64_t bytes) {
  if (!(frugal_ ? write_zeros(descriptor_, bytes) : ftruncate(descriptor_, bytes) == 0))
    fail_to_share();
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) fail_to_share();
  bytes_ = {static_cast<std::byte*>(start), static_cast<std::size_t>(bytes)};
}

Arena::~Arena() {
  munmap(bytes_.data(), bytes_.size());
  close(descriptor_);
}

void Arena::release() const {
  if (frugal_) release_pages(bytes_);
}

}  // namespace bitwright::llama
