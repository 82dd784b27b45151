#include "llama/schedule.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace bitwright::llama {
namespace {

using Origin = Node::Origin;

// ggml's ids.
constexpr std::int32_t kF32 = 0;
constexpr std::int32_t kI32 = 26;

bool does(const Node& node, std::string_view operation) {
  return node.operation.data() == operation;
}

bool is_dense(const Node& node, std::int32_t type) {
  return node.type == type && node.strides[0] == 4 &&
         node.bytes == 4 * node.sizes[0] * node.sizes[1] * node.sizes[2] * node.sizes[3];
}

class Cutter {
 public:
  Cutter(std::vector<Node> nodes, const Matrices& matrices)
      : matrices_(matrices), readers_(nodes.size()) {
    schedule_.nodes = std::move(nodes);
    for (std::int32_t i = 0; i < std::ssize(nodes_); ++i) {
      for (const std::int32_t source : nodes_[i].sources) {
        if (source >= 0) readers_[source].push_back(i);
      }
    }
  }

  Schedule cut() && {
    const std::int32_t head = find_head();
    for (std::int32_t i = 0; i <= schedule_.logits; ++i) {
      if (nodes_[i].origin != Origin::Computed) continue;
      std::optional<Stage> stage = i <= head ? stage_of(i) : std::nullopt;
      if (stage) {
        add_stage(*std::move(stage), i == head);
      } else {
        add_node(i);
      }
    }
    count_uses();
    return std::move(schedule_);
  }

 private:
  // The node must read whole rows of a matrix, in floats, and give floats.
  [[nodiscard]] std::optional<Stage> stage_of(std::int32_t number) const {
    const Node& node = nodes_[number];
    const bool looks_up = does(node, "GET_ROWS");
    const bool routed = does(node, "MUL_MAT_ID");
    if (!(looks_up || routed || does(node, "MUL_MAT")) || node.bytes == 0) return std::nullopt;
    const Node& weight = nodes_[node.sources[0]];
    const Node& whole = nodes_[weight.owner];
    const Node& input = nodes_[node.sources[1]];
    const auto found = matrices_.find(std::string_view(whole.name.data()));
    if (whole.origin != Origin::Weight || found == matrices_.end()) return std::nullopt;
    const std::int64_t row = whole.strides[1];
    const bool has_rows = weight.sizes[0] == whole.sizes[0] && weight.sizes[3] == 1 &&
                          weight.strides[0] == whole.strides[0] && weight.strides[1] == row &&
                          weight.offset % row == 0 && weight.strides[2] % row == 0;
    const bool readable = looks_up ? is_dense(input, kI32) && weight.sizes[2] == 1
                                   : input.type == kF32 && input.strides[0] == 4;
    if (!has_rows || !readable || !is_dense(node, kF32) ||
        nodes_[input.owner].origin == Origin::Weight)
      return std::nullopt;
    Stage stage{.looks_up = looks_up, .input = node.sources[1], .slices = weight.sizes[2]};
    if (routed) stage.choices = node.sources[2];
    stage.uses.push_back({.role = found->second.role,
                          .output = number,
                          .first_row = weight.offset / row,
                          .rows = weight.sizes[1],
                          .slice_stride = weight.strides[2] / row});
    return stage;
  }

  std::int32_t find_head() {
    const auto is_logits = [](const Node& node) { return node.name.data() == kLogitsName; };
    const auto last = std::ranges::find_if(std::views::reverse(nodes_), is_logits).base();
    if (last == nodes_.begin()) refuse("this model gives no logits, so it has no KL to measure");
    schedule_.logits = static_cast<std::int32_t>(last - nodes_.begin() - 1);
    const Node& logits = nodes_[schedule_.logits];
    for (std::int32_t i = schedule_.logits; i >= 0; i = nodes_[i].sources[0]) {
      const std::optional<Stage> stage = stage_of(i);
      if (!stage) continue;
      if (stage->looks_up || stage->slices > 1 || logits.type != kF32 ||
          nodes_[i].bytes != 4 * nodes_[i].sizes[0] * logits.sizes[1])
        break;
      return i;
    }
    refuse(
        "this model's logits are not the product of one matrix, so its costs cannot be measured");
  }

  void add_node(std::int32_t number) {
    const Node& node = nodes_[number];
    schedule_.tail.nodes.push_back(number);
    if (node.type == kI32 && node.owner == number) schedule_.tail.held.push_back(number);
    if (node.owner != number) changed_[node.owner] = number;
  }

  // A later reader of the same input is computed with the first, unless that has changed since.
  void add_stage(Stage stage, bool is_head) {
    for (Stage& earlier : std::views::reverse(schedule_.stages)) {
      const std::int32_t cut = earlier.uses.front().output;
      if (is_head || stage.looks_up || cut < stage.input ||
          cut < changed_[nodes_[stage.input].owner])
        break;
      if (earlier.input == stage.input && earlier.choices == stage.choices &&
          earlier.slices == stage.slices) {
        earlier.uses.push_back(stage.uses.front());
        return;
      }
    }
    stage.before = std::exchange(schedule_.tail, {});
    if (stage.choices) stage.gains = gains_of(stage);
    if (!is_head && !stage.looks_up && stage.slices == 1) find_stream(stage.uses.front());
    schedule_.stages.push_back(std::move(stage));
  }

  // The nearest later product of the experts' outputs with a number for each token's expert.
  [[nodiscard]] std::optional<std::int32_t> gains_of(const Stage& stage) const {
    constexpr std::int32_t kReach = 64;
    const Node& choices = nodes_[*stage.choices];
    const std::array<std::int64_t, 4> sizes{1, choices.sizes[0], choices.sizes[1], 1};
    const std::int32_t cut = stage.uses.front().output;
    for (std::int32_t i = cut; i < std::min(cut + kReach, schedule_.logits); ++i) {
      const std::int32_t other = nodes_[i].sources[1];
      if (does(nodes_[i], "MUL") && other < cut && other > *stage.choices &&
          nodes_[other].sizes == sizes && is_dense(nodes_[other], kF32))
        return other;
    }
    return std::nullopt;
  }

  // The last layer picks the tokens whose logits are wanted, which here are all of them.
  [[nodiscard]] std::int32_t before_picking(std::int32_t number) const {
    const Node& node = nodes_[number];
    const bool picks = does(node, "GET_ROWS") && nodes_[node.sources[0]].sizes == node.sizes &&
                       nodes_[node.sources[1]].origin == Origin::Input &&
                       nodes_[node.sources[0]].origin != Origin::Weight;
    return picks ? node.sources[0] : number;
  }

  // Follows the output through biases and constant factors, to a sum with an earlier tensor.
  void find_stream(Use& use) const {
    const Node& output = nodes_[use.output];
    for (std::int32_t at = use.output; readers_[at].size() == 1; at = readers_[at].front()) {
      const std::int32_t next = readers_[at].front();
      const Node& node = nodes_[next];
      if (does(node, "SCALE")) use.factor *= node.factor;
      if (does(node, "SCALE") || does(node, "RESHAPE") || before_picking(next) == at) continue;
      if (!does(node, "ADD")) return;
      const std::int32_t other = before_picking(node.sources[node.sources[0] == at ? 1 : 0]);
      if (nodes_[nodes_[other].owner].origin == Origin::Weight) continue;
      if (other < use.output && use.factor != 0 && is_dense(nodes_[other], kF32) &&
          nodes_[other].bytes == output.bytes && nodes_[other].sizes[0] == output.sizes[0])
        use.stream = other;
      return;
    }
  }

  void count_uses() {
    std::map<Role, int> counts;
    std::map<Role, std::int64_t> rows;
    for (const auto& [name, matrix] : matrices_) rows[matrix.role] = matrix.shape.rows;
    for (const Stage& stage : schedule_.stages) {
      for (const Use& use : stage.uses) ++counts[use.role];
    }
    for (Stage& stage : schedule_.stages) {
      for (Use& use : stage.uses)
        use.is_only = counts[use.role] == 1 && use.rows * stage.slices == rows[use.role];
    }
  }

  const Matrices& matrices_;
  Schedule schedule_;
  const std::vector<Node>& nodes_ = schedule_.nodes;
  std::vector<std::vector<std::int32_t>> readers_;
  std::map<std::int32_t, std::int32_t> changed_;  // the latest node to write into each owner
};

}  // namespace

Schedule make_schedule(std::vector<Node> nodes, const Matrices& matrices) {
  Schedule schedule = Cutter(std::move(nodes), matrices).cut();
  lay_out(schedule);
  return schedule;
}

std::int64_t Schedule::live_bytes(std::size_t stage) const {
  std::int64_t bytes = 0;
  for (const std::int32_t node : stages[stage].live_after) bytes += nodes[node].bytes;
  return bytes;
}

std::vector<std::size_t> narrowest_cuts(const Schedule& schedule, std::size_t runs) {
  const std::size_t count = schedule.stages.size() - 1;
  std::vector<std::size_t> cuts;
  for (std::size_t stage = 0; stage < count; ++stage) {
    if (stage == 0 || stage * runs / count != (stage - 1) * runs / count) cuts.push_back(stage);
    if (schedule.live_bytes(stage) <= schedule.live_bytes(cuts.back())) cuts.back() = stage;
  }
  return cuts;
}

}  // namespace bitwright::llama
