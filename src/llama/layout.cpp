// Gives each node a spot that no other has while it lives. Time counts the computed nodes, and each
// stage as one step.
#include <algorithm>
#include <limits>

#include "llama/schedule.h"

namespace bitwright::llama {
namespace {

using Origin = Node::Origin;

constexpr std::int64_t kAlignment = 64;
constexpr std::int64_t kPage = 1 << 16;

constexpr std::int64_t rounded_up(std::int64_t bytes, std::int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

struct Life {
  std::int32_t node = 0;
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
  std::int64_t last = -1;
  bool in_lane = false;
};

class Lives {
 public:
  explicit Lives(Schedule& schedule) : nodes_(schedule.nodes), all_(nodes_.size()) {
    for (Stage& stage : schedule.stages) {
      add(stage.before);
      for (const auto node : {std::optional(stage.input), stage.choices, stage.gains}) touch(node);
      for (const Use& use : stage.uses) {
        touch(use.output);
        touch(use.stream);
      }
      cuts_.push_back(now_++);
    }
    add(schedule.tail);
    touch(schedule.logits);
    for (Life& life : all_) {
      const auto cut = std::ranges::lower_bound(cuts_, life.first);
      const bool crosses = cut != cuts_.end() && *cut <= life.last && life.first < head_cut();
      life.in_lane = life.in_lane || crosses;
    }
    std::erase_if(all_, [](const Life& life) { return life.last < 0; });
  }

  [[nodiscard]] const std::vector<Life>& all() const { return all_; }
  [[nodiscard]] std::int64_t cut(std::size_t stage) const { return cuts_[stage]; }
  [[nodiscard]] std::int64_t head_cut() const { return cuts_.back(); }

 private:
  void touch(std::optional<std::int32_t> node) {
    if (!node || *node < 0) return;
    const std::int32_t owner = nodes_[*node].owner;
    if (nodes_[owner].origin == Origin::Weight) return;
    Life& life = all_[owner];
    life.node = owner;
    life.first = nodes_[owner].origin == Origin::Input ? -1 : std::min(life.first, now_);
    life.last = now_;
    life.in_lane = life.in_lane || nodes_[owner].origin == Origin::Input;
  }

  // Blanks are cleared, and held nodes copied, before any of a segment is computed. A leader's
  // must also last until its followers have started.
  void add(Segment& segment) {
    const std::int64_t start = now_;
    for (const std::int32_t node : segment.held) touch(node);
    for (const std::int32_t node : segment.nodes) {
      for (const std::int32_t source : nodes_[node].sources) {
        if (source < 0) continue;
        const std::int32_t owner = nodes_[source].owner;
        const bool is_new = nodes_[owner].origin == Origin::Blank && all_[owner].last < 0;
        touch(source);
        if (!is_new) continue;
        segment.blanks.push_back(owner);
        all_[owner].first = start;
      }
      touch(node);
      ++now_;
    }
    for (const std::int32_t node : segment.held) touch(node);
  }

  const std::vector<Node>& nodes_;
  std::vector<Life> all_;
  std::vector<std::int64_t> cuts_;
  std::int64_t now_ = 0;
};

// In the order of their births, each takes the lowest gap that holds it. Returns the bytes needed.
std::int64_t pack(std::vector<Life> lives, std::int64_t start, Schedule& schedule) {
  struct Taken {
    std::int64_t end = 0;
    std::int64_t last = 0;
  };
  std::ranges::stable_sort(lives, {}, &Life::first);
  std::map<std::int64_t, Taken> taken;
  std::int64_t most = 0;
  for (const Life& life : lives) {
    std::erase_if(taken, [&](const auto& entry) { return entry.second.last < life.first; });
    const std::int64_t bytes = rounded_up(schedule.nodes[life.node].bytes + 1, kAlignment);
    std::int64_t offset = 0;
    for (const auto& [begin, other] : taken) {
      if (begin - offset >= bytes) break;
      offset = other.end;
    }
    taken[offset] = {offset + bytes, life.last};
    schedule.spots[life.node] = {start + offset, life.in_lane};
    most = std::max(most, offset + bytes);
  }
  return rounded_up(most, kPage);
}

}  // namespace

void lay_out(Schedule& schedule) {
  const Lives lives(schedule);
  std::vector<Life> in_lane;
  std::vector<Life> of_head;
  std::vector<Life> passing;
  for (const Life& life : lives.all())
    (life.in_lane ? in_lane : life.first >= lives.head_cut() ? of_head : passing).push_back(life);
  schedule.spots.assign(schedule.nodes.size(), {});
  schedule.lane_bytes = pack(in_lane, 0, schedule);
  schedule.head_bytes = pack(of_head, 0, schedule);
  schedule.scratch_bytes = schedule.head_bytes + pack(passing, schedule.head_bytes, schedule);
  for (std::size_t i = 0; i < schedule.stages.size(); ++i) {
    const std::int64_t cut = lives.cut(i);
    for (const Life& life : in_lane) {
      if (life.first <= cut && life.last > cut) schedule.stages[i].live_after.push_back(life.node);
    }
  }
}

}  // namespace bitwright::llama
