#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <fstream>

#include "base/files.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

#ifdef __linux__
std::int64_t resident_file_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST(MappedFile, SmallReadsInAnyOrderLeaveNothingResident) {
  constexpr std::int64_t kSize = (32 << 20) + 123;
  constexpr std::int64_t kPiece = 5000;
  const TempDir folder;
  write_text(folder / "file", std::string(kSize, 'x'));
  const MappedFile file(folder / "file");
  const std::int64_t before = resident_file_bytes();
  for (std::int64_t i = 0; i < 2000; ++i) {
    const std::span piece = file.bytes().subspan(i * 7'654'321 % (kSize - kPiece), kPiece);
    ASSERT_EQ(piece.front(), std::byte{'x'});
    ASSERT_EQ(piece.back(), std::byte{'x'});
    release_pages(piece);
  }
  EXPECT_LT(resident_file_bytes() - before, kSize / 8);
}

std::int64_t bytes_read_from_disk() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock * 512;
}

TEST(MappedFile, FetchedPiecesCostTheDiskOnlyTheirOwnPages) {
  constexpr std::int64_t kPieces = 32;
  constexpr std::int64_t kApart = 1 << 20;
  const TempDir folder;
  write_text(folder / "file", std::string(kPieces * kApart, 'x'));
  const RandomAccessFile cached(folder / "file", kPieces * kApart, RandomAccessFile::Old::Keep);
  posix_fadvise(cached.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  const MappedFile file(folder / "file");
  const std::int64_t before = bytes_read_from_disk();
  for (std::int64_t i = 0; i < kPieces; ++i) {
    const std::span piece = file.bytes().subspan(i * kApart + 4000, 300);
    fetch_pages(piece);
    ASSERT_EQ(piece.back(), std::byte{'x'});
  }
  EXPECT_LE(bytes_read_from_disk() - before, kPieces * 4 * sysconf(_SC_PAGESIZE));
}
#endif

}  // namespace
}  // namespace bitwright
