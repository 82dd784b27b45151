#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bitwright {

/// No width, count or length in a config may exceed this, so that a product of two fits 64 bits.
inline constexpr std::int64_t kMaxConfigCount = std::int64_t{1} << 30;

/// A typed view of one object in config.json. Each getter gives nothing for a key that is absent
/// or null, and refuses a value of the wrong kind by its key.
class Config {
 public:
  /// `object` and `warnings` must outlive the view. `origin` starts every message.
  Config(const nlohmann::json& object, std::string origin, std::vector<std::string>& warnings);

  /// True for a key that is null too, which some families read differently from an absent one.
  [[nodiscard]] bool mentions(std::string_view key) const;

  [[nodiscard]] std::optional<std::int64_t> count(std::string_view key,
                                                  std::int64_t least = 1) const;

  /// `absent` for a key that is not there, but 0 for one that is null.
  [[nodiscard]] std::int64_t count_or_none(std::string_view key, std::int64_t absent) const;

  [[nodiscard]] std::optional<std::vector<std::int64_t>> counts(std::string_view key) const;
  [[nodiscard]] std::optional<double> number(std::string_view key) const;
  [[nodiscard]] std::optional<std::vector<double>> numbers(std::string_view key) const;
  [[nodiscard]] std::optional<double> positive(std::string_view key) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> text(std::string_view key) const;
  [[nodiscard]] std::optional<std::vector<std::string>> texts(std::string_view key) const;

  /// Nothing for an empty object either.
  [[nodiscard]] std::optional<Config> object(std::string_view key) const;

  /// A view of another object, which must outlive it, with the same origin.
  [[nodiscard]] Config view(const nlohmann::json& other) const {
    return {other, origin_, *warnings_};
  }

  [[nodiscard]] const nlohmann::json& json() const { return *object_; }

  [[noreturn]] void reject(std::string_view problem) const;
  void warn(std::string_view message) const;

 private:
  using Check = bool (*)(const nlohmann::json&);

  template <class T>
  std::optional<T> get(std::string_view key, Check check, std::string_view wanted) const;

  const nlohmann::json* object_;
  std::string origin_;
  std::vector<std::string>* warnings_;
};

}  // namespace bitwright
