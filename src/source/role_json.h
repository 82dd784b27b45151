#pragma once

#include "base/json.h"
#include "source/role.h"

// For savepoints, which only the program that wrote them reads.
namespace bitwright {

inline void to_json(Json& json, const Role& role) {
  json = {role.layer, role.kind, role.bias, role.expert, role.part};
}

inline void from_json(const Json& json, Role& role) {
  role = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)};
}

}  // namespace bitwright
