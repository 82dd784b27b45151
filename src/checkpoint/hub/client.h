#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "checkpoint/hub/http.h"
#include "checkpoint/hub/repository.h"
#include "checkpoint/hub/settings.h"

namespace bitwright {

inline constexpr int kHubAttempts = 5;

/// The Hub cannot be reached, or stays busy or broken.
class HubUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Retries {
  int attempts = kHubAttempts;
  std::function<void(const std::string& note, double seconds)> pause;
};

/// Talks to the Hub about one model. A request that may succeed later is repeated with back-off.
/// Throws HubUnavailable or HubRefusal.
class HubClient {
 public:
  HubClient(HubSettings settings, HubName name, Retries retries);

  [[nodiscard]] HubClient retrying(Retries retries) const;
  [[nodiscard]] std::string repository() const { return name_.repository(); }

  /// The commit that the name's revision points at.
  [[nodiscard]] std::string commit() const;

  /// Of the top, or of one folder there.
  [[nodiscard]] HubListing list(const std::string& commit, std::string_view folder = {}) const;

  /// Gives `sink` the file's bytes from `offset` on, up to any `end`, once each, across dropped
  /// connections.
  void stream(const std::string& commit, const HubFile& file, std::int64_t offset,
              const ByteSink& sink, std::optional<std::int64_t> end = {}) const;

 private:
  struct Page {
    std::string body;
    std::string next_query;  ///< empty on the last page
  };

  [[nodiscard]] HttpRequest request(const std::string& path) const;
  [[nodiscard]] Page page(const std::string& path) const;

  /// Waits before the next attempt at `what`, or throws if there should be none.
  void back_off(const HttpResponse& response, std::string_view what, int failures) const;
  [[nodiscard]] std::string_view token_remedy() const;
  [[nodiscard]] std::string explain_refusal(const HttpResponse& response,
                                            std::string_view what) const;

  HubSettings settings_;
  HubName name_;
  Retries retries_;
};

}  // namespace bitwright
