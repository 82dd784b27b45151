// What libFuzzer calls. Without libFuzzer, a program that reads the inputs in a folder once.

#include <iostream>
#include <random>
#include <vector>

#include "base/json.h"
#include "fuzz.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

/// Whether the reader took it.
bool try_input(std::string_view input) {
  static const TempDir kFolder;
  try {
    read_input(input, kFolder.path());
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void list_nodes(Json& node, std::vector<Json*>& nodes) {
  nodes.push_back(&node);
  if (!node.is_structured()) return;
  for (Json& child : node) list_nodes(child, nodes);
}

/// Changes one value and leaves valid JSON, which few changes of bytes do.
[[maybe_unused]] std::string change_a_value(Json document, unsigned seed) {
  static const Json kValues = Json::parse(
      R"([null, true, false, 0, 1, -1, 0.5, 255, 2147483647, 4294967296, 9223372036854775807,
          1e300, 1e-300, "", " ", "*", "\u0000", "\u2581", [], {}])");
  std::mt19937 random(seed);
  std::vector<Json*> nodes;
  list_nodes(document, nodes);
  Json& node = *nodes[random() % nodes.size()];
  const Json other = *nodes[random() % nodes.size()];
  const auto way = random() % 4;
  if (way == 0 && node.is_structured() && !node.empty()) {
    node.erase(std::next(node.begin(), static_cast<std::ptrdiff_t>(random() % node.size())));
  } else if (way == 1 && node.is_array()) {
    node.push_back(other);
  } else {
    node = way == 2 ? other : kValues[random() % kValues.size()];
  }
  return document.dump();
}

}  // namespace
}  // namespace bitwright

#ifdef BITWRIGHT_LIBFUZZER
#pragma GCC visibility push(default)

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  bitwright::try_input({data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  if (seed % 4 == 0) return LLVMFuzzerMutate(data, size, most);
  try {
    const std::string changed =
        bitwright::change_a_value(bitwright::parse_json({data, size}, "input"), seed);
    if (changed.size() <= most) return changed.copy(data, most);
  } catch (const bitwright::InputError&) {  // it is not JSON
  }
  return LLVMFuzzerMutate(data, size, most);
}

#pragma GCC visibility pop
#else

// A seed must be taken, or the fuzzer would start from the shallows. Findings are kept as
// "refused-*".
int main(int /*argc*/, char** argv) try {
  int right = 0;
  for (const auto& entry : bitwright::fs::directory_iterator(argv[1])) {
    const bool is_bad = entry.path().filename().string().starts_with("refused-");
    if (bitwright::try_input(bitwright::read_text(entry.path())) == is_bad)
      bitwright::fail("{} was {}", entry.path().string(), is_bad ? "taken" : "refused");
    ++right;
  }
  return right > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#endif
