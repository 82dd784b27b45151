#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/json.h"
#include "base/share.h"

namespace bitwright {

/// How the processes of a job talk. Each call leaves the same result on all of them.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual void sum(std::span<float> values) const = 0;
  virtual void sum(std::span<double> values) const = 0;
  virtual void maximum(std::span<float> values) const = 0;
  virtual void bitwise_or(std::span<std::byte> bytes) const = 0;
};

/// The processes of one job, as one of them sees it. Every rank runs the same program on its share
/// of the text, and so must make the same calls in the same order, from its main thread. By
/// default a process is the only rank, and exchanges nothing.
struct Ranks {
  Share own;
  Share on_this_machine;
  std::shared_ptr<const Exchange> exchange;

  [[nodiscard]] int count() const { return own.count; }

  /// The leader alone writes the output and speaks to the user.
  [[nodiscard]] bool leads() const { return own.index == 0; }

  /// Every rank's value, in their order.
  [[nodiscard]] std::vector<Json> gather(const Json& value) const;

  /// Each leaves the same result on every rank.
  void sum(std::span<float> values) const;
  void sum(std::span<double> values) const;
  [[nodiscard]] float largest(float value) const;
  [[nodiscard]] bool all(bool holds) const { return largest(holds ? 0 : 1) == 0; }
  void copy_from_leader(std::span<float> values) const;

  /// For an array of which each rank has filled other places, and left the rest zero.
  void merge(std::span<std::byte> bytes) const;

  void wait() const { static_cast<void>(all(true)); }

  /// Calls `action` on the leader, and then on the others.
  auto leader_first(const auto& action) const {
    if (!leads()) wait();
    auto result = action();
    if (leads()) wait();
    return result;
  }
};

}  // namespace bitwright
