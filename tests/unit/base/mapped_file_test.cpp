#include <gtest/gtest.h>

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
#endif

}  // namespace
}  // namespace bitwright
