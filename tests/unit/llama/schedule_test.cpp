#include "llama/schedule.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "support/refusal.h"

namespace bitwright::llama {
namespace {

using Origin = Node::Origin;

constexpr std::int32_t kI32 = 26;
constexpr std::int64_t kTokens = 4;

struct Sketch {
  std::int32_t add(Origin origin, std::string_view operation, std::int64_t width,
                   std::initializer_list<std::int32_t> sources = {}, std::int64_t rows = kTokens) {
    Node node{.origin = origin,
              .sizes = {width, rows, 1, 1},
              .strides = {4, 4 * width, 4 * width * rows, 4 * width * rows},
              .bytes = 4 * width * rows,
              .owner = static_cast<std::int32_t>(nodes.size())};
    std::ranges::copy(operation, node.operation.begin());
    node.sources.fill(-1);
    std::ranges::copy(sources, node.sources.begin());
    nodes.push_back(node);
    return node.owner;
  }

  std::int32_t matrix(std::int64_t rows, std::int64_t cols) {
    const std::int32_t weight = add(Origin::Weight, "NONE", cols, {}, rows);
    const std::string name = fmt::to_string(weight);
    std::ranges::copy(name, nodes.back().name.begin());
    matrices[name] = {{.layer = weight}, {rows, cols}};
    return weight;
  }

  std::int32_t product(std::int32_t x, std::int64_t rows, std::int32_t weight = -1) {
    if (weight < 0) weight = matrix(rows, nodes[x].sizes[0]);
    return add(Origin::Computed, "MUL_MAT", rows, {weight, x});
  }

  Schedule end(std::int32_t x, std::int32_t weight = -1) {
    add(Origin::Computed, "TANH", 64, {product(x, 64, weight)});
    std::ranges::copy(kLogitsName, nodes.back().name.begin());
    return make_schedule(nodes, matrices);
  }

  std::vector<Node> nodes;
  Matrices matrices;
};

Schedule random_schedule(unsigned seed) {
  std::mt19937 random(seed);
  Sketch graph;
  std::vector<std::int32_t> floats{graph.add(Origin::Input, "NONE", 16)};
  const auto any = [&] { return floats[floats.size() - 1 - random() % floats.size() % 9]; };
  for (int step = 0; step < 60; ++step) {
    const std::int64_t width = 16 * (1 + random() % 5);
    switch (random() % 6) {
      case 0: floats.push_back(graph.add(Origin::Input, "NONE", width)); break;
      case 1: {  // a cache that is written in place
        const std::int32_t cache = graph.add(Origin::Blank, "NONE", width);
        floats.push_back(graph.add(Origin::Computed, "SET_ROWS", width, {any(), cache}));
        graph.nodes.back().owner = cache;
        break;
      }
      case 2: {
        const std::int32_t order = graph.add(Origin::Computed, "ARGSORT", width, {any()});
        graph.nodes.back().type = kI32;
        floats.push_back(graph.add(Origin::Computed, "GET_ROWS", width, {any(), order}));
        break;
      }
      case 3: floats.push_back(graph.add(Origin::Computed, "MUL", width, {any(), any()})); break;
      default: floats.push_back(graph.product(any(), width));
    }
  }
  return graph.end(floats.back());
}

// Each 16 bytes of the arena know which node of which lane was last written there.
class Tags {
 public:
  explicit Tags(const Schedule& schedule)
      : schedule_(schedule), tags_(schedule.lane_start(2) / 16, {-1, -1}) {}

  void write(std::int32_t node, int lane) { std::ranges::fill(of(node, lane), tag(node, lane)); }

  void read(std::int32_t node, int lane) {
    if (node < 0 || schedule_.nodes[node].origin == Origin::Weight) return;
    EXPECT_THAT(of(node, lane), testing::Each(tag(node, lane)));
  }

  void run(const Segment& segment, int lane) {
    for (const std::int32_t node : segment.blanks) write(node, lane);
    for (std::size_t i = 0; lane > 0 && i < segment.held.size(); ++i) {
      read(segment.held[i], 0);
      write(segment.held[i], lane);
    }
    for (const std::int32_t node : segment.nodes) {
      if (lane > 0 && std::ranges::count(segment.held, node) > 0) continue;
      write(node, lane);
      for (const std::int32_t source : schedule_.nodes[node].sources) read(source, lane);
    }
  }

  // As after a savepoint.
  void keep_only(const std::vector<std::int32_t>& nodes) {
    for (const std::int32_t node : nodes) read(node, 1);
    std::ranges::fill(tags_, Tag{-1, -1});
    for (const int lane : {0, 1}) {
      for (const std::int32_t node : nodes) write(node, lane);
    }
  }

 private:
  using Tag = std::pair<std::int32_t, int>;

  [[nodiscard]] Tag tag(std::int32_t node, int lane) const {
    return {schedule_.nodes[node].owner, lane};
  }

  std::span<Tag> of(std::int32_t node, int lane) {
    const Spot& spot = schedule_.spots[schedule_.nodes[node].owner];
    const std::int64_t start = spot.offset + (spot.in_lane ? schedule_.lane_start(lane) : 0);
    return std::span(tags_).subspan(start / 16, schedule_.nodes[node].bytes / 16);
  }

  const Schedule& schedule_;
  std::vector<Tag> tags_;
};

TEST(Schedule, NoNodeIsOverwrittenWhileSomethingWillReadIt) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    const Schedule schedule = random_schedule(seed);
    Tags tags(schedule);
    for (std::int32_t node = 0; node < std::ssize(schedule.nodes); ++node) {
      if (schedule.nodes[node].origin != Origin::Input || schedule.spots[node].offset < 0) continue;
      for (const int lane : {0, 1}) tags.write(node, lane);
    }
    for (const Stage& stage : schedule.stages) {
      for (const int lane : {0, 1}) tags.run(stage.before, lane);
      for (const int lane : {1, 0}) {
        for (const Use& use : stage.uses) tags.write(use.output, lane);
        tags.read(stage.input, lane);
      }
      if (&stage != &schedule.stages.back()) tags.keep_only(stage.live_after);
    }
    tags.run(schedule.tail, 0);
    tags.read(schedule.logits, 0);
  }
}

TEST(Schedule, ReadersOfOneInputShareAStageAndAWriterFindsItsStream) {
  Sketch graph;
  const std::int32_t stream = graph.add(Origin::Input, "NONE", 16);
  const std::int32_t gate = graph.add(Origin::Computed, "SILU", 32, {graph.product(stream, 32)});
  const std::int32_t mixed =
      graph.add(Origin::Computed, "MUL", 32, {gate, graph.product(stream, 32)});
  const std::int32_t scaled = graph.add(Origin::Computed, "SCALE", 16, {graph.product(mixed, 16)});
  graph.nodes.back().factor = 0.25;
  const Schedule schedule = graph.end(graph.add(Origin::Computed, "ADD", 16, {scaled, stream}));
  ASSERT_EQ(schedule.stages.size(), 3);
  EXPECT_EQ(schedule.stages[0].uses.size(), 2);
  EXPECT_EQ(schedule.stages[0].uses[0].stream, std::nullopt);
  EXPECT_EQ(schedule.stages[1].uses[0].stream, stream);
  EXPECT_EQ(schedule.stages[1].uses[0].factor, 0.25);
}

TEST(Schedule, AMatrixThatIsReadTwiceKeepsItsHessians) {
  Sketch graph;
  const std::int32_t twice = graph.matrix(64, 16);
  const std::int32_t wide = graph.product(graph.add(Origin::Input, "NONE", 16), 64, twice);
  const Schedule schedule = graph.end(graph.product(wide, 16), twice);
  std::vector<int> keeps(schedule.stages.size());
  std::ranges::transform(schedule.stages, keeps.begin(), &Stage::keeps_hessian);
  EXPECT_THAT(keeps, testing::ElementsAre(true, false, true));
}

TEST(Schedule, ALaneDoesNotGrowWithTheLayers) {
  const auto lane_bytes = [](int layers) {
    Sketch graph;
    std::int32_t x = graph.add(Origin::Input, "NONE", 1 << 14);
    for (int layer = 0; layer < layers; ++layer) x = graph.product(x, 1 << 14);
    return graph.end(x).lane_bytes;
  };
  EXPECT_EQ(lane_bytes(3), lane_bytes(30));
}

TEST(Schedule, TheCutsToSaveAtLieOutsideTheMlps) {
  for (std::size_t layers = 1; layers < 8; ++layers) {
    Sketch graph;
    std::int32_t x = graph.add(Origin::Input, "NONE", 16);
    for (std::size_t layer = 0; layer < layers; ++layer)
      x = graph.product(graph.product(graph.product(x, 1024), 512), 16);
    const Schedule schedule = graph.end(x);
    const std::vector<std::size_t> cuts = narrowest_cuts(schedule, layers);
    EXPECT_EQ(cuts.size(), layers);
    for (const std::size_t cut : cuts) EXPECT_EQ(schedule.live_bytes(cut), kTokens * 16 * 4);
  }
}

TEST(Schedule, AGraphWithoutLogitsIsRefused) {
  Sketch graph;
  graph.product(graph.add(Origin::Input, "NONE", 16), 16);
  EXPECT_THAT(refusal([&] { make_schedule(graph.nodes, graph.matrices); }),
              testing::HasSubstr("no logits"));
}

}  // namespace
}  // namespace bitwright::llama
