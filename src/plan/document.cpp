#include "plan/document.h"

#include <set>

#include "base/error.h"
#include "plan/names.h"

namespace bitwright {
namespace {

/// Finds a repeated key in valid JSON. The library's parser would keep the last in silence.
std::optional<std::string> repeated_key(std::string_view text) {
  std::vector<std::set<std::string>> open;
  std::string_view last_string;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '{') open.emplace_back();
    if (text[at] == '}') open.pop_back();
    if (text[at] == ':' && !open.back().insert(fold_word(last_string)).second) {
      return std::string(last_string);
    }
    if (text[at] != '"') continue;
    const std::size_t start = ++at;
    while (text[at] != '"') at += text[at] == '\\' ? 2 : 1;
    last_string = text.substr(start, at - start);
  }
  return std::nullopt;
}

}  // namespace

JsonPlace JsonPlace::operator[](std::string_view key) const {
  static const Json kNull;
  if (!value_->is_object()) expected("an object");
  const Json* found = &kNull;
  for (const auto& [name, item] : value_->get_ref<const Json::object_t&>()) {
    if (fold_word(name) == key) found = &item;
  }
  return {*found, file_, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key)};
}

std::vector<std::pair<std::string, JsonPlace>> JsonPlace::members() const {
  if (!value_->is_object()) expected("an object");
  std::vector<std::pair<std::string, JsonPlace>> places;
  for (const auto& [name, item] : value_->get_ref<const Json::object_t&>()) {
    places.emplace_back(name, JsonPlace(item, file_, fmt::format("{}.{}", path_, name)));
  }
  return places;
}

std::vector<JsonPlace> JsonPlace::elements() const {
  if (!value_->is_array()) expected("a list");
  std::vector<JsonPlace> places;
  for (const Json& item : *value_) {
    places.emplace_back(item, file_, fmt::format("{}[{}]", path_, places.size()));
  }
  return places;
}

void JsonPlace::expected(std::string_view what) const {
  refuse("{}: {} must be {}, but is {:.60}", file_, path_.empty() ? "the whole file" : path_, what,
         empty() ? "missing" : value_->dump());
}

void JsonPlace::read(std::string& value) const {
  if (!value_->is_string()) expected("text in quotes");
  value_->get_to(value);
}

void JsonPlace::read(bool& value) const {
  if (!value_->is_boolean()) expected("true or false");
  value_->get_to(value);
}

void JsonPlace::read(double& value) const {
  if (!value_->is_number() || !std::isfinite(value_->get<double>())) expected("a number");
  value_->get_to(value);
}

std::uint64_t JsonPlace::count() const {
  if (value_->is_number_unsigned()) return value_->get<std::uint64_t>();
  const double number = value_->is_number() ? value_->get<double>() : -1;
  if (number < 0 || number > 0x1p53 || number != std::floor(number)) {
    expected("a whole number, 0 or more");
  }
  return static_cast<std::uint64_t>(number);
}

Json stamp(Json document, std::string_view kind) {
  document["bitwright"] = kind;
  document["version"] = kDocumentVersion;
  return document;
}

std::string document_kind(const JsonPlace& root) {
  if (root["bitwright"].empty()) return "";
  const JsonPlace version = root["version"];
  if (version.as<int>() < 1 || version.as<int>() > kDocumentVersion) {
    version.expected(
        fmt::format("{} for this bitwright (upgrade it to read a newer file)", kDocumentVersion));
  }
  return fold_word(root["bitwright"].as<std::string>());
}

Json read_document(const fs::path& path) {
  const std::string text = read_text(path);
  Json document = parse_json(text, path.string());
  // The parser stops at a NUL, so what follows one is unchecked.
  if (const auto key = repeated_key(std::string_view(text).substr(0, text.find('\0')))) {
    refuse("{} gives \"{}\" twice; keep one", path.string(), *key);
  }
  return document;
}

}  // namespace bitwright
