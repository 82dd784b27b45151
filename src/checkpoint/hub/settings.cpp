#include "checkpoint/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <regex>

#include "base/error.h"

namespace bitwright {
namespace {

constexpr long kDefaultPatience = 30;
constexpr long kMaxPatience = 86400;

// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != 0) return value;
  }
  return std::nullopt;
}

bool is_on(std::initializer_list<const char*> names) {
  return std::regex_match(variable(names).value_or(""),
                          std::regex("1|on|yes|true", std::regex::icase));
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string path = variable(names).value_or(fallback.string());
  return path.starts_with("~/") ? variable({"HOME"}).value_or(".") + path.substr(1) : path;
}

std::string read_token(std::string token, const fs::path& file) {
  if (token.empty() && fs::exists(file)) token = read_text(file);
  constexpr const char* kSpace = " \t\r\n";
  token.erase(0, token.find_first_not_of(kSpace));
  token.erase(token.find_last_not_of(kSpace) + 1);
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    refuse("the token in HF_TOKEN or {} must be one word of printable ASCII", file.string());
  }
  return token;
}

long read_patience() {
  const auto text = variable({"HF_HUB_DOWNLOAD_TIMEOUT"});
  if (!text) return kDefaultPatience;
  const long seconds = std::strtol(text->c_str(), nullptr, 10);
  if (seconds < 1) refuse("HF_HUB_DOWNLOAD_TIMEOUT must be 1 second or more, not {:?}", *text);
  return std::min(seconds, kMaxPatience);
}

std::string read_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT must start with https:// or http://");
  }
  return endpoint;
}

}  // namespace

HubSettings read_hub_settings() {
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, "~/.cache");
  const fs::path home = path_variable({"HF_HOME"}, caches / "huggingface");
  const std::string given = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  const bool anonymous = is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"});
  return {
      .endpoint = read_endpoint(),
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .token = anonymous ? "" : read_token(given, path_variable({"HF_TOKEN_PATH"}, home / "token")),
      .token_is_saved = given.empty(),
      .token_is_disabled = anonymous,
      .ca_bundle = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value_or(""),
      .patience = read_patience(),
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .symlinks = !is_on({"HF_HUB_DISABLE_SYMLINKS"}),
  };
}

}  // namespace bitwright
