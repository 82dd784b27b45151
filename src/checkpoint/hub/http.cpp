#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <limits>
#include <memory>

#include "base/error.h"

namespace bitwright {
namespace {

constexpr long kMaxRedirects = 10;

struct Transfer {
  CURL* curl;
  const ByteSink* sink;
  std::int64_t unwanted;  ///< bytes to pass over if the server sends the whole body
  std::int64_t wanted;    ///< bytes that the sink may still get
  std::exception_ptr error;
};

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::size_t receive(const char* data, std::size_t /*always 1*/, std::size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  std::string_view bytes(data, size);
  const long status = status_of(transfer.curl);
  if (status == 200) {
    const std::int64_t skipped = std::min<std::int64_t>(transfer.unwanted, std::ssize(bytes));
    bytes.remove_prefix(skipped);
    transfer.unwanted -= skipped;
  }
  if (status != 200 && status != 206) return size;
  if (transfer.wanted == 0) return CURL_WRITEFUNC_ERROR;  // the server takes no ranges
  bytes = bytes.substr(0, transfer.wanted);
  transfer.wanted -= std::ssize(bytes);
  try {
    (*transfer.sink)(bytes);
  } catch (...) {
    transfer.error = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
  return size;
}

void configure(CURL* curl, const HttpRequest& request) {
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "bitwright/" BITWRIGHT_VERSION);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                   request.url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, request.patience);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, request.patience);
  if (!request.ca_bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, request.ca_bundle.c_str());
  if (!request.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  if (request.offset > 0 || request.length > 0) {
    const std::string last =
        request.length > 0 ? fmt::to_string(request.offset + request.length - 1) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-{}", request.offset, last).c_str());
  }
}

std::map<std::string, std::string> headers_of(CURL* curl) {
  std::map<std::string, std::string> headers;
  for (const char* name : {"link", "ratelimit", "retry-after", "x-error-code"}) {
    curl_header* header = nullptr;
    if (curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK) {
      headers[name] = header->value;
    }
  }
  return headers;
}

}  // namespace

HttpResponse http_get(const HttpRequest& request, const ByteSink& sink) {
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) fail("cannot start libcurl");
  configure(curl, request);
  Transfer transfer{curl, &sink, request.offset,
                    request.length > 0 ? request.length : std::numeric_limits<std::int64_t>::max()};
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.error) std::rethrow_exception(transfer.error);
  HttpResponse response{.status = status_of(curl), .headers = headers_of(curl)};
  if (code != CURLE_OK)
    response.failure = detail[0] != 0 ? detail.data() : curl_easy_strerror(code);
  response.untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  return response;
}

std::string url_escape(std::string_view text) {
  const std::string terminated(text);
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, terminated.c_str(), 0), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace bitwright
