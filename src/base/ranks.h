#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/json.h"
#include "base/windows.h"

// The processes of one job under mpirun. Every rank runs the same program on its share of the text,
// and so must make the same calls to this file in the same order, from its main thread. A process
// that has joined no job is the only rank, and exchanges nothing.

namespace bitwright {

/// Joins the job, if mpirun started this process.
void join_ranks();

/// After success alone. A rank that exits without this makes mpirun end the others.
void leave_ranks();

/// One of several parts of some work.
struct Share {
  int index = 0;
  int count = 1;

  /// Items are dealt in turn.
  [[nodiscard]] bool has(std::int64_t item) const { return item % count == index; }

  /// Or they are cut into runs, of which the first is never the shorter.
  [[nodiscard]] std::int64_t first_of(std::int64_t items) const {
    return (items * index + count - 1) / count;
  }
  [[nodiscard]] Windows of(const Windows& all) const;
};

Share this_rank();
Share rank_on_this_machine();

/// The leader alone writes the output and speaks to the user.
inline bool is_leader() { return this_rank().index == 0; }

/// Every rank's value, in their order.
std::vector<Json> gather(const Json& own);

/// Each leaves the same result on every rank.
void sum_over_ranks(std::span<float> values);
void sum_over_ranks(std::span<double> values);
float largest_over_ranks(float own);
bool true_on_every_rank(bool own);
void copy_from_leader(std::span<float> values);

/// For an array of which each rank has filled other places, and left the rest zero.
void merge_over_ranks(std::span<std::byte> bytes);

void wait_for_ranks();

/// Calls `action` on the leader, and then on the others.
auto leader_first(const auto& action) {
  if (!is_leader()) wait_for_ranks();
  auto result = action();
  if (is_leader()) wait_for_ranks();
  return result;
}

}  // namespace bitwright
