#pragma once

#include <chrono>

#include "model/walker.h"
#include "round/work_folder.h"

namespace bitwright {

/// Measures the KL between a model and changed copies of it. Each block's input is kept, so a
/// change is run only from the block that it is in. All is float32, since the noise of 16 bits
/// would outweigh what one matrix adds.
class Replay {
 public:
  /// Before the first block, where the tables are read.
  static constexpr int kStart = -1;

  /// Runs `weights` once, and keeps the streams and logits in files under `folder`.
  Replay(const Context& context, const Architecture& architecture, const Weights& weights,
         const Windows& windows, const fs::path& folder);

  /// The first block that uses a tensor; for the head, the number of blocks.
  [[nodiscard]] int block_of(Role role) const;

  /// What `kl` will take from this block on, going by the first run.
  [[nodiscard]] double seconds_from(int block) const { return seconds_.at(block - kStart); }

  /// The mean KL to `changed` under `tap`, which differ from the kept run in no block before
  /// `first`. With `keep`, this becomes the kept run, but not the model that KL is measured from.
  double kl(const Weights& changed, Tap& tap, int first, bool keep = false);

 private:
  using LogitsVisitor = std::function<void(std::int64_t first_token, const Tensor& logits)>;

  void run(const Weights& weights, Tap& tap, int first, bool keep, const LogitsVisitor& visit);
  [[nodiscard]] Role key(std::size_t block) const {
    return block < blocks_.size() ? blocks_[block].key() : kHead;
  }

  const Context& context_;
  const Architecture& architecture_;
  Tokens tokens_;
  std::vector<Block> blocks_;
  std::map<Role, int> block_of_;
  WorkFolder work_;
  Sides sides_;
  RandomAccessFile logits_;
  std::vector<std::chrono::steady_clock::time_point> starts_;  // of the tables, blocks and head
  std::vector<double> seconds_;
};

}  // namespace bitwright
