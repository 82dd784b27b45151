#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <thread>

#include "base/files.h"
#include "base/json.h"
#include "base/parallel.h"
#include "base/random.h"
#include "support/refusal.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string json_problem(const std::string& text) {
  return refusal([&] { parse_json(text, "origin"); });
}

TEST(Json, LimitsNesting) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(json_problem(nested(kMaxJsonDepth)), "accepted");
  EXPECT_THAT(json_problem(nested(kMaxJsonDepth + 1)), HasSubstr("origin nests deeper than 64"));
  EXPECT_THAT(json_problem(nested(1'000'000)), HasSubstr("nests deeper"));
  EXPECT_THAT(json_problem(R"(["\\",)" + nested(100) + "]"), HasSubstr("nests deeper"));
  EXPECT_EQ(json_problem(R"(["\")" + nested(100) + R"("])"), "accepted");
}

TEST(Json, NamesTheOriginAndLineOfAnError) {
  EXPECT_THAT(json_problem("{\n\"a\": 1,\n}"), AllOf(HasSubstr("origin"), HasSubstr("line 3")));
  for (const char* text : {"", "\"\xFF\"", "1e999", "{} x"}) {
    EXPECT_THAT(json_problem(text), HasSubstr("origin is not valid UTF-8 JSON"));
  }
  EXPECT_LT(json_problem('"' + std::string(100000, 'a')).size(), 300);
}

TEST(Json, SurvivesAFile) {
  const TempDir folder;
  const Json value = {{"text", "é\n\""}, {"big", std::int64_t{1} << 60}, {"real", 0.1}};
  write_json(folder / "a.json", value);
  EXPECT_EQ(read_json(folder / "a.json"), value);
}

TEST(Files, TextLosesOnlyItsByteOrderMark) {
  const TempDir folder;
  for (const std::string& text : {std::string(), std::string("a\r\n\0b", 5)}) {
    for (const char* mark : {"", "\xEF\xBB\xBF"}) {
      write_text(folder / "a", mark + text);
      EXPECT_EQ(read_text(folder / "a"), text);
    }
  }
}

TEST(Files, WhatCannotBeReadIsRefusedByName) {
  const TempDir folder;
  for (const fs::path& path : {folder / "absent", folder.path()}) {
    EXPECT_THAT(refusal([&] { read_text(path); }), HasSubstr("cannot read " + path.string()));
  }
}

TEST(Files, AFailedWriteLeavesNothing) {
  const TempDir folder;
  fs::create_directories(folder / "taken");
  EXPECT_ANY_THROW(write_text(folder / "taken", "text"));
  EXPECT_ANY_THROW(write_text(folder / "absent" / "a", "text"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, RandomAccessReachesPastFourGigabytes) {
  const TempDir folder;
  constexpr std::int64_t kSize = (std::int64_t{1} << 32) + 8;
  RandomAccessFile file(folder / "sparse", kSize);
  file.write(kSize - 2, std::array{std::byte{7}, std::byte{9}});
  std::array<std::byte, 3> tail{};
  file.read(kSize - 3, tail);
  EXPECT_THAT(tail, testing::ElementsAre(std::byte{0}, std::byte{7}, std::byte{9}));
  EXPECT_THAT([&] { file.read(kSize - 2, tail); },
              ThrowsMessage<std::runtime_error>(HasSubstr("ends early")));

  const MappedFile mapped(folder / "sparse");
  EXPECT_EQ(mapped.bytes().back(), std::byte{9});
  release_pages(mapped.bytes().last(3));
  EXPECT_EQ(mapped.bytes().back(), std::byte{9});
}

TEST(Parallel, RunsEachIndexOnceUpToTheFirstErrorAndRethrowsIt) {
  set_thread_count(3);
  std::vector<std::atomic<int>> runs(200);
  const auto body = [&](std::int64_t i) {
    ++runs[i];
    if (i % 50 == 17) fail("index {}", i);
  };
  EXPECT_THAT([&] { parallel_for(std::ssize(runs), body); },
              ThrowsMessage<std::runtime_error>(testing::StrEq("index 17")));
  for (const std::atomic<int>& count : std::span(runs).first(18)) EXPECT_EQ(count, 1);
  EXPECT_EQ(runs.back(), 0);  // each thread fails at most once, and three failures come before it
}

TEST(Parallel, NestsLoopsAndPassesTheirErrorsOut) {
  set_thread_count(5);
  for (const std::int64_t outer : {1, 2, 9}) {
    std::vector<std::atomic<int>> runs(outer * 7 * 11);
    parallel_for(outer, [&](std::int64_t i) {
      parallel_for(7, [&](std::int64_t j) {
        parallel_for(11, [&](std::int64_t k) { ++runs[(i * 7 + j) * 11 + k]; });
      });
    });
    for (const std::atomic<int>& count : runs) ASSERT_EQ(count, 1);
  }
  const auto failing = [](std::int64_t i) {
    parallel_for(40, [&](std::int64_t j) {
      if (j >= 30) fail("index {}, {}", i, j);
    });
  };
  EXPECT_THAT([&] { parallel_for(2, failing); },
              ThrowsMessage<std::runtime_error>(testing::StrEq("index 0, 30")));
}

TEST(Parallel, LendsIdleThreadsToAnInnerLoop) {
  set_thread_count(3);
  std::atomic<bool> helped = false;
  parallel_for(2, [&](std::int64_t i) {
    const std::thread::id owner = std::this_thread::get_id();
    parallel_for(i * 10000, [&](std::int64_t /*j*/) {
      if (std::this_thread::get_id() != owner) helped = true;
      if (!helped) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  });
  EXPECT_TRUE(helped);
}

// Kernels keep buffers for each thread, and wait for inner loops while they use them.
TEST(Parallel, StartsNoOuterIndexOnAThreadThatWaits) {
  set_thread_count(6);
  std::atomic<int> reentered = 0;
  const auto middle = [&](std::int64_t /*j*/) {
    thread_local bool inside = false;
    if (std::exchange(inside, true)) ++reentered;
    parallel_for(4, [](std::int64_t /*k*/) { std::this_thread::yield(); });
    inside = false;
  };
  for (int repeat = 0; repeat < 200; ++repeat)
    parallel_for(3, [&](std::int64_t /*i*/) { parallel_for(8, middle); });
  EXPECT_EQ(reentered, 0);
}

TEST(Random, IsSplitMix64AndUniform) {
  EXPECT_EQ(keyed_bits({0}), 0xE220A8397B1DCDAF);  // the published first output for seed 0
  EXPECT_NE(keyed_bits({1, 2}), keyed_bits({2, 1}));
  std::array<int, 10> bins{};
  for (std::uint64_t i = 0; i < 100000; ++i)
    ++bins.at(static_cast<std::size_t>(keyed_uniform({7, i}) * 10));
  for (const int count : bins) EXPECT_NEAR(count, 10000, 400);
}

}  // namespace
}  // namespace bitwright
