#include "family/role.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace bitwright {
namespace {

struct KindRow {
  Kind kind;
  std::string_view name;
  bool matrix;
};

constexpr std::array<KindRow, 14> kKinds{{
    {Kind::Embedding, "embedding", true},
    {Kind::AttentionNorm, "attention_norm", false},
    {Kind::Query, "query", true},
    {Kind::Key, "key", true},
    {Kind::Value, "value", true},
    {Kind::QueryNorm, "query_norm", false},
    {Kind::KeyNorm, "key_norm", false},
    {Kind::Output, "output", true},
    {Kind::MlpNorm, "mlp_norm", false},
    {Kind::Gate, "gate", true},
    {Kind::Up, "up", true},
    {Kind::Down, "down", true},
    {Kind::FinalNorm, "final_norm", false},
    {Kind::Head, "head", true},
}};
static_assert(kKinds.size() == static_cast<std::size_t>(Kind::Head) + 1);

const KindRow& row_of(Kind kind) { return *std::ranges::find(kKinds, kind, &KindRow::kind); }

}  // namespace

bool is_matrix(Role role) { return !role.bias && row_of(role.kind).matrix; }

std::string to_string(Role role) {
  const std::string name = fmt::format("{}{}", row_of(role.kind).name, role.bias ? ".bias" : "");
  return role.layer < 0 ? name : fmt::format("{}.{}", role.layer, name);
}

}  // namespace bitwright
