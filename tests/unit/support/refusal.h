#pragma once

#include <string>

#include "base/error.h"

namespace bitwright {

/// The message of the InputError that `action` throws, or "accepted".
template <class Action>
std::string refusal(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

}  // namespace bitwright
