#include <functional>
#include <numeric>

#include "base/error.h"
#include "checkpoint/safetensors.h"
#include "fuzz.h"

void bitwright::read_input(std::string_view input, const fs::path& /*folder*/) {
  const auto file = std::as_bytes(std::span(input));
  for (const StoredTensor& tensor : parse_safetensors(file, "input").tensors) {
    const std::uint64_t elements = std::accumulate(tensor.shape.begin(), tensor.shape.end(),
                                                   std::uint64_t{1}, std::multiplies());
    const std::int64_t offset = tensor.bytes.data() - file.data();
    if (std::cmp_not_equal(elements, tensor.elements()) || offset < 0 ||
        offset + std::ssize(tensor.bytes) > std::ssize(file)) {
      fail("{} is not what its header says", tensor.name);
    }
  }
}
