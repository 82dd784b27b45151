#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace bitwright {

/// The call or its input is wrong (exit status 2). Any other exception is a failed run (1).
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws InputError. The message names the cause and, where there is one, the way out.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws std::runtime_error, for failures that are not the user's input.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw std::runtime_error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace bitwright
