#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace bitwright {

struct HttpRequest {
  std::string url;
  std::string token;        ///< never follows a redirect to another scheme, host or port
  std::string ca_bundle;    ///< empty for libcurl's own
  long patience = 0;        ///< seconds to wait for a connection, or on one that has stalled
  std::int64_t offset = 0;  ///< the first byte wanted
  std::int64_t length = 0;  ///< the bytes wanted; 0 for all that follow
};

struct HttpResponse {
  long status = 0;
  std::string failure;                         ///< why the transfer broke off; empty if it did not
  bool untrusted = false;                      ///< the failure was the server's certificate
  std::map<std::string, std::string> headers;  ///< those that the Hub's protocol uses, lower-case

  [[nodiscard]] bool ok() const { return failure.empty() && (status == 200 || status == 206); }
};

using ByteSink = std::function<void(std::string_view)>;

/// One GET, following redirects. `sink` gets a successful body from the offset on, whether or not
/// the server takes ranges; what it throws ends the transfer and is passed on.
HttpResponse http_get(const HttpRequest& request, const ByteSink& sink);

/// `text` as one segment of a URL's path.
std::string url_escape(std::string_view text);

}  // namespace bitwright
