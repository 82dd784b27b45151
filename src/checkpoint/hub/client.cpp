#include "checkpoint/hub/client.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <regex>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {
namespace {

constexpr std::size_t kMaxPageBytes = std::size_t{64} << 20;
constexpr int kMaxPages = 100;
constexpr int kMaxWaitSeconds = 301;  // the Hub's limits have windows of five minutes
constexpr double kMaxBackOffSeconds = 30;

std::string header(const HttpResponse& response, const std::string& name) {
  const auto found = response.headers.find(name);
  return found == response.headers.end() ? "" : found->second;
}

bool may_pass(const HttpResponse& response) {
  return !response.failure.empty() || response.status == 408 || response.status == 429 ||
         response.status >= 500;
}

std::string cause_of(const HttpResponse& response) {
  if (response.untrusted) {
    return response.failure + "; set SSL_CERT_FILE to a bundle that holds the server's authority";
  }
  if (!response.failure.empty()) return response.failure;
  if (response.status == 429) return "HTTP 429, too many requests; a token in HF_TOKEN allows more";
  return fmt::format("HTTP {}", response.status);
}

// `RateLimit: "api";r=0;t=55` says that no requests remain for 55 seconds, rounded down.
double seconds_to_wait(const HttpResponse& response, int failures) {
  static const std::regex kUsedUp(R"(; ?r ?= ?0 ?; ?t ?= ?(\d{1,9}))");
  const std::string limits = header(response, "ratelimit");
  if (std::smatch limit; response.status == 429 && std::regex_search(limits, limit, kUsedUp)) {
    return std::min(std::stoi(limit[1]) + 1, kMaxWaitSeconds);
  }
  const std::string asked = header(response, "retry-after");
  int seconds = 0;
  if (std::from_chars(asked.data(), asked.data() + asked.size(), seconds).ec == std::errc{}) {
    return std::clamp(seconds, 0, kMaxWaitSeconds);
  }
  return std::min(std::ldexp(0.25, failures), kMaxBackOffSeconds);
}

// Of `<https://host/path?cursor=x>; rel="next"` only the query is used, so the token stays home.
std::string next_query(const std::string& link) {
  const std::size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const std::size_t end = link.rfind('>', relation);
  const std::size_t begin = link.rfind('?', end);
  return begin < end ? link.substr(begin, end - begin) : "";
}

// Paths become those of the cache, so any that leaves the folder is passed over.
void add_entries(const Json& entries, std::string_view folder, HubListing& listing) {
  for (const Json& entry : entries) {
    const std::string path = entry.at("path");
    if (fs::path(path).parent_path() != folder) continue;
    if (entry.at("type") == "directory") listing.folders.insert(path);
    if (entry.at("type") != "file") continue;
    const Json& content = entry.value("lfs", Json()).is_object() ? entry.at("lfs") : entry;
    listing.files.push_back({path, content.at("size"), content.at("oid")});
  }
}

/// With a slash before each part.
std::string url_path(const fs::path& path) {
  std::string escaped;
  for (const fs::path& part : path) escaped += "/" + url_escape(part.string());
  return escaped;
}

}  // namespace

HubClient::HubClient(HubSettings settings, HubName name, Retries retries)
    : settings_(std::move(settings)), name_(std::move(name)), retries_(std::move(retries)) {}

HubClient HubClient::retrying(Retries retries) const {
  return {settings_, name_, std::move(retries)};
}

std::string HubClient::commit() const {
  const std::string path =
      fmt::format("/api/models/{}/revision/{}", name_.repository(), url_escape(name_.revision));
  const Json info = Json::parse(page(path).body, nullptr, /*allow_exceptions=*/false);
  const auto sha = info.find("sha");
  if (sha == info.end() || !sha->is_string() || !is_hash(sha->get<std::string>(), kSha1Digits)) {
    throw HubUnavailable(
        fmt::format("the answer about {} names no commit; check HF_ENDPOINT and any proxy",
                    name_.repository()));
  }
  return *sha;
}

HubListing HubClient::list(const std::string& commit, std::string_view folder) const {
  const std::string path =
      fmt::format("/api/models/{}/tree/{}{}", name_.repository(), commit, url_path(folder));
  HubListing listing;
  Page current;
  for (int pages = 0; pages < kMaxPages; ++pages) {
    current = page(path + current.next_query);
    try {
      add_entries(parse_json(current.body, "it"), folder, listing);
    } catch (const std::exception& error) {
      fail("cannot read the list of files of {}: {}", name_.repository(), error.what());
    }
    if (current.next_query.empty()) return listing;
  }
  fail("the list of files of {} runs past {} pages", name_.repository(), kMaxPages);
}

void HubClient::stream(const std::string& commit, const HubFile& file, std::int64_t offset,
                       const ByteSink& sink, std::optional<std::int64_t> end) const {
  HttpRequest get =
      request(fmt::format("/{}/resolve/{}{}", name_.repository(), commit, url_path(file.name)));
  for (int failures = 0;;) {
    get.offset = offset;
    get.length = end.value_or(offset) - offset;
    HttpResponse response = http_get(get, [&](std::string_view bytes) {
      offset += std::ssize(bytes);
      if (offset > file.size)
        fail("the Hub sent more than the {} bytes of {}", file.size, file.name);
      sink(bytes);
    });
    if (offset == end.value_or(file.size)) return;
    if (response.ok()) response.failure = "the connection closed early";
    failures = offset > get.offset ? 1 : failures + 1;
    back_off(response, file.name, failures);
  }
}

HttpRequest HubClient::request(const std::string& path) const {
  return {settings_.endpoint + path, settings_.token, settings_.ca_bundle, settings_.patience};
}

HubClient::Page HubClient::page(const std::string& path) const {
  for (int failures = 1;; ++failures) {
    std::string body;
    const HttpResponse response = http_get(request(path), [&](std::string_view bytes) {
      body += bytes;
      if (body.size() > kMaxPageBytes) fail("the Hub's answer exceeds {} bytes", kMaxPageBytes);
    });
    if (response.ok()) return {std::move(body), next_query(header(response, "link"))};
    back_off(response, "the list of files", failures);
  }
}

void HubClient::back_off(const HttpResponse& response, std::string_view what, int failures) const {
  if (!may_pass(response)) {
    throw HubRefusal(fmt::format("{} (HTTP {})", explain_refusal(response, what), response.status),
                     response.status);
  }
  const std::string problem = fmt::format("cannot get {} of {} from the Hub: {}", what,
                                          name_.repository(), cause_of(response));
  if (failures >= retries_.attempts || response.untrusted) throw HubUnavailable(problem);
  const double seconds = seconds_to_wait(response, failures);
  retries_.pause(fmt::format("{}; trying again in {} s", problem, seconds), seconds);
}

std::string_view HubClient::token_remedy() const {
  if (settings_.token_is_disabled) return "unset HF_HUB_DISABLE_IMPLICIT_TOKEN to send your token";
  if (settings_.token.empty()) return "set HF_TOKEN to a token that may read it";
  return settings_.token_is_saved
             ? "check that your token may read it, and has not expired: `hf auth login` renews it"
             : "check that your token (HF_TOKEN) is valid and may read it";
}

std::string HubClient::explain_refusal(const HttpResponse& response, std::string_view what) const {
  const std::string code = header(response, "x-error-code");
  const std::string repository = name_.repository();
  const std::string_view remedy = token_remedy();
  if (code == "GatedRepo") {
    return fmt::format("{} is gated; accept its terms on its Hub page, and {}", repository, remedy);
  }
  if (code == "RevisionNotFound") {
    return fmt::format("{} has no branch, tag or commit named {}", repository, name_.revision);
  }
  if (code != "EntryNotFound" &&
      (response.status == 401 || response.status == 403 || response.status == 404)) {
    // The Hub does not tell a private model from one that does not exist.
    return fmt::format(
        "{} is not a folder here, and the Hub has no such model or keeps it private; check the "
        "name, or {}",
        repository, remedy);
  }
  return fmt::format("the Hub will not send {} of {}", what, repository);
}

}  // namespace bitwright
