#pragma once

#include <string>
#include <vector>

#include "checkpoint/hub.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"

namespace bitwright {

/// Brings one commit of a model into the cache. Weights come last, and an adapter after the rest,
/// so a snapshot that has them all is whole.
class Download {
 public:
  /// Lists the commit's files with `client`, and fetches the small ones. Given the path of a
  /// `gguf` model, that is all the weights there are.
  Download(HubClient client, const HubCache& cache, std::string commit, Progress& progress,
           const std::string& gguf = "");

  [[nodiscard]] fs::path folder() const { return cache_->snapshot(commit_); }

  /// False if the repository holds only an adapter for another.
  [[nodiscard]] bool has_model() const;

  void fetch_weights() const;

  /// See outline_model.
  [[nodiscard]] Outline outline(const fs::path& scratch) const;

 private:
  using Files = std::vector<HubFile>;

  [[nodiscard]] bool is_listed(std::string_view name) const;
  void check_listing() const;
  void list_gguf(const std::string& path);
  [[nodiscard]] Files list_modules(const HubListing& top) const;
  [[nodiscard]] Files shards() const;
  [[nodiscard]] Files adapter() const;
  [[nodiscard]] Files missing(Files files) const;
  void fetch(std::string_view stage, const Files& wanted, int attempts) const;

  HubClient client_;
  const HubCache* cache_;
  std::string commit_;
  Progress* progress_;
  Files listed_;
  Files gguf_parts_;
};

}  // namespace bitwright
