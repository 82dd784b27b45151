#include "source/config.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"

namespace bitwright {

Config::Config(const Json& object, std::string origin, std::vector<std::string>& warnings)
    : object_(&object), origin_(std::move(origin)), warnings_(&warnings) {
  if (!object.is_object()) reject("this must be a JSON object");
}

template <class T>
std::optional<T> Config::get(std::string_view key, Check check, std::string_view wanted) const {
  const auto value = object_->find(key);
  if (value == object_->end() || value->is_null()) return std::nullopt;
  if (!check(*value)) {
    reject(fmt::format("{} must be {}, not {:.60}", key, wanted, value->dump()));
  }
  return value->get<T>();
}

bool Config::mentions(std::string_view key) const { return object_->contains(key); }

std::optional<std::int64_t> Config::count(std::string_view key, std::int64_t least) const {
  const auto value = number(key);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value) || *value < static_cast<double>(least) ||
      *value > static_cast<double>(kMaxConfigCount)) {
    reject(fmt::format("{} must be a whole number from {} to {}, not {}", key, least,
                       kMaxConfigCount, *value));
  }
  return static_cast<std::int64_t>(*value);
}

std::int64_t Config::count_or_none(std::string_view key, std::int64_t absent) const {
  return mentions(key) ? count(key, 0).value_or(0) : absent;
}

std::optional<std::vector<std::int64_t>> Config::counts(std::string_view key) const {
  const auto is_list = [](const Json& value) {
    return value.is_array() && std::ranges::all_of(value, [](const Json& item) {
             return item.is_number_integer() && item >= 0 && item <= kMaxConfigCount;
           });
  };
  return get<std::vector<std::int64_t>>(key, is_list, "a list of whole numbers");
}

std::optional<double> Config::number(std::string_view key) const {
  return get<double>(key, [](const Json& value) { return value.is_number(); }, "a number");
}

std::optional<std::vector<double>> Config::numbers(std::string_view key) const {
  const auto is_list = [](const Json& value) {
    return value.is_array() && std::ranges::all_of(value, &Json::is_number);
  };
  return get<std::vector<double>>(key, is_list, "a list of numbers");
}

std::optional<double> Config::positive(std::string_view key) const {
  const auto value = number(key);
  if (value && *value <= 0) reject(fmt::format("{} must be above 0, not {}", key, *value));
  return value;
}

std::optional<bool> Config::flag(std::string_view key) const {
  return get<bool>(key, [](const Json& value) { return value.is_boolean(); }, "true or false");
}

std::optional<std::string> Config::text(std::string_view key) const {
  return get<std::string>(key, [](const Json& value) { return value.is_string(); }, "a string");
}

std::optional<std::vector<std::string>> Config::texts(std::string_view key) const {
  const auto is_list = [](const Json& value) {
    return value.is_array() && std::ranges::all_of(value, &Json::is_string);
  };
  return get<std::vector<std::string>>(key, is_list, "a list of strings");
}

std::optional<Config> Config::object(std::string_view key) const {
  const auto value = object_->find(key);
  if (value == object_->end() || value->empty()) return std::nullopt;
  return Config(*value, fmt::format("{}, {}", origin_, key), *warnings_);
}

void Config::reject(std::string_view problem) const { refuse("{}: {}", origin_, problem); }

// Without the origin, which is a local path: warnings reach the run's record.
void Config::warn(std::string_view message) const { warnings_->emplace_back(message); }

}  // namespace bitwright
