#include "base/memory.h"

#include <gtest/gtest.h>

#include <limits>

#include "base/savepoints.h"
#include "base/spill.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

TEST(AvailableMemory, IsTheLeastOfTheMachinesAndEveryEnclosingGroups) {
  const TempDir root;
  const auto put = [&](const char* name, const char* text) {
    fs::create_directories((root.path() / name).parent_path());
    write_text(root.path() / name, text);
  };
  put("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   5000 kB\n");
  EXPECT_EQ(available_memory(root.path()), 5000 * 1024);
  put("proc/self/cgroup", "0::/jobs/mine\n");
  put("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  EXPECT_EQ(available_memory(root.path()), 5000 * 1024);
  put("sys/fs/cgroup/jobs/memory.max", "4000000\n");
  EXPECT_EQ(available_memory(root.path()), 4'000'000);
  put("proc/self/cgroup", "5:cpu:/jobs\n4:memory:/unmounted\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000000\n");
  EXPECT_EQ(available_memory(root.path()), 3'000'000);
}

TEST(SpilledMemory, KeepsItsValuesAndLeavesNoFile) {
  const TempDir folder;
  Spill spill(folder.path());
  const std::span bytes = spill.allocate(100'001);
  bytes.back() = std::byte{7};
  spill.release();
  EXPECT_EQ(bytes.front(), std::byte{0});
  EXPECT_EQ(bytes.back(), std::byte{7});
  EXPECT_TRUE(fs::is_empty(folder.path()));
  spill.free(bytes);
}

TEST(Savepoints, TheLastWholeOneIsFoundUnderItsOwnKey) {
  const TempDir folder;
  const auto open = [&](std::uint64_t key) {
    return Savepoints(folder.path() / "saved", key, [](Json&, const fs::path&) {});
  };
  Savepoints first = open(1);
  EXPECT_FALSE(first.found());
  for (const char* text : {"early", "late"}) {
    first.save([&](Json& values, const fs::path& files) {
      values["cost"] = std::numeric_limits<double>::infinity();
      write_text(files / "file", text);
    });
  }
  const auto broken = [](Json&, const fs::path& files) {
    write_text(files / "file", "half");
    throw std::runtime_error("the disk is full");
  };
  EXPECT_THROW(first.save(broken), std::runtime_error);

  const Savepoints::Saved saved = open(1).found().value_or(Savepoints::Saved{});
  EXPECT_EQ(saved.values.at("cost"), std::numeric_limits<double>::infinity());
  EXPECT_EQ(read_text(saved.folder / "file"), "late");
  EXPECT_FALSE(open(2).found());
  EXPECT_FALSE(open(1).found());
}

}  // namespace
}  // namespace bitwright
