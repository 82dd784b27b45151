#pragma once

// Stored files are JSON objects that say what they are: {"bitwright": KIND, "version": N, ...}.
// A struct lists its fields once, in an overload `describe(auto& field, T& value)`, and that list
// serves for both reading and writing.

#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"

namespace bitwright {

inline constexpr int kDocumentVersion = 1;

/// A place in a JSON file that a person may have edited. Keys match in any letter case, and errors
/// name the file and the place.
class JsonPlace {
 public:
  JsonPlace(const Json& value, std::string file, std::string path = "")
      : value_(&value), file_(std::move(file)), path_(std::move(path)) {}

  /// A missing key gives a place that holds null.
  [[nodiscard]] JsonPlace operator[](std::string_view key) const;
  [[nodiscard]] bool empty() const { return value_->is_null(); }
  [[noreturn]] void expected(std::string_view what) const;

  /// What an object or a list holds.
  [[nodiscard]] std::vector<std::pair<std::string, JsonPlace>> members() const;
  [[nodiscard]] std::vector<JsonPlace> elements() const;

  void read(std::string& value) const;
  void read(bool& value) const;
  void read(double& value) const;

  template <class T>
  void read(std::map<std::string, T>& values) const {
    for (const auto& [name, item] : members()) item.read(values[name]);
  }

  /// Every stored integer is a count.
  template <std::integral T>
  void read(T& value) const {
    if (!std::in_range<T>(count())) expected("a smaller number");
    value = static_cast<T>(count());
  }

  template <class T>
  void read(std::optional<T>& value) const {
    if (!empty()) read(value.emplace());
  }

  template <class T>
  void read(std::vector<T>& values) const {
    for (const JsonPlace& item : elements()) item.read(values.emplace_back());
  }

  template <class T>
    requires std::is_aggregate_v<T>
  void read(T& value) const {
    auto field = [this](std::string_view key, auto& member) { (*this)[key].read(member); };
    describe(field, value);
  }

  template <class T>
  [[nodiscard]] T as() const {
    T value{};
    read(value);
    return value;
  }

 private:
  [[nodiscard]] std::uint64_t count() const;

  const Json* value_;
  std::string file_;
  std::string path_;
};

/// Leaves out absent fields.
template <class T>
Json to_document(const T& value) {
  if constexpr (requires { value.has_value(); }) {
    return value ? to_document(*value) : Json();
  } else if constexpr (std::is_aggregate_v<T>) {
    Json object = Json::object();
    auto field = [&](const char* key, const auto& member) {
      if (Json item = to_document(member); !item.is_null()) object[key] = std::move(item);
    };
    describe(field, const_cast<T&>(value));  // `field` only reads
    return object;
  } else if constexpr (std::is_constructible_v<Json, T>) {
    return Json(value);
  } else {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(to_document(item));
    return list;
  }
}

/// Adds the kind and the version.
Json stamp(Json document, std::string_view kind);

/// The kind of a stored file, or "" if it does not say. Refuses a newer version.
std::string document_kind(const JsonPlace& root);

/// Like read_json, but refuses an object that gives one key twice, as an edit can leave it.
Json read_document(const fs::path& path);

}  // namespace bitwright
