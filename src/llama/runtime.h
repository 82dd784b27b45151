#pragma once

#include <map>
#include <optional>

#include "base/windows.h"
#include "llama/arena.h"
#include "llama/child.h"
#include "llama/helper/protocol.h"
#include "text/tokenizer.h"

namespace bitwright::llama {

/// What it takes to start llama.cpp on a model.
struct Launch {
  fs::path program;
  fs::path file;
  int threads = 1;
};

/// Nodes that llama.cpp computes between two of our products. See Graph::run.
struct Segment {
  std::vector<std::int32_t> nodes;
  std::vector<std::int32_t> blanks;
  std::vector<std::int32_t> held;
};

/// One model in a helper process. Every call throws InputError for what llama.cpp will not take,
/// and std::runtime_error, with its last words, if it crashes.
class Runtime {
 public:
  /// `arena` must outlive it.
  Runtime(const Launch& launch, Load load, const Arena* arena = nullptr);

  [[nodiscard]] const Loaded& loaded() const { return loaded_; }

  /// Without chat templates.
  [[nodiscard]] Vocabulary words();
  [[nodiscard]] std::vector<TokenId> tokenize(std::string_view text);

  /// The tensors whose type llama-quantize would change under a preset, each with ggml's name for
  /// the new one. A `pure` preset has no rules for single tensors.
  [[nodiscard]] std::map<std::string, std::string> preset_types(std::int64_t file_type, bool pure);

  [[nodiscard]] std::int64_t cache_bytes(std::int64_t tokens);

  /// These four are the members of Graph.
  [[nodiscard]] std::vector<Node> trace(std::int64_t length);
  void place(const std::vector<Spot>& spots);
  void start(const Windows& windows, const std::vector<std::int64_t>& lanes);
  void run(const Segment& segment, const std::vector<Follower>& windows);

  /// Puts the logits of `ids`, which stand from position `first` on in a window of `length`, at an
  /// offset in the arena. No later call may have more ids than the first.
  void logits(std::span<const TokenId> ids, std::int32_t first, std::int64_t length,
              std::int64_t offset);

 private:
  class Socket {
   public:
    Socket();
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket();

    void close_theirs();

    int ours = -1;
    int theirs = -1;
  };

  /// The two processes take turns, and LLVM's OpenMP would have the threads of each spin through
  /// the first 200 ms of the other's. While this lives, those of the calling thread spin for one.
  class BriefWaits {
   public:
    BriefWaits();
    BriefWaits(const BriefWaits&) = delete;
    BriefWaits& operator=(const BriefWaits&) = delete;
    ~BriefWaits();

   private:
    int before_ = 0;
  };

  Message ask(const Message& request);

  const Arena* arena_;
  std::optional<BriefWaits> waits_;  // with an arena, there is work on both sides
  Socket socket_;
  Child helper_;
  Loaded loaded_;
};

}  // namespace bitwright::llama
