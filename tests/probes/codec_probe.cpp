// codec_probe types               prints "ID NAME BLOCK BYTES HAS_CODEC" for each ggml type
// codec_probe decode TYPE         blocks in, float32 out
// codec_probe encode CODEC COLS SEARCH   float32 in; the rounded weights, then their blocks, out

#include <fmt/format.h>

#include <cstring>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "base/error.h"
#include "codec/encode.h"
#include "codec/ggml.h"

namespace bitwright {
namespace {

template <class T>
std::vector<T> read_input() {
  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

template <class T>
void write_output(const std::vector<T>& values) {
  std::cout.write(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

void print_types() {
  for (std::uint32_t id = 0; id < 256; ++id) {
    if (const GgmlType* type = find_ggml_type(id)) {
      fmt::println("{} {} {} {} {:d}", id, type->name, type->block, type->block_bytes,
                   find_ggml_codec(type->name) != nullptr);
    }
  }
}

void run(const std::vector<std::string>& words) {
  if (words.at(0) == "types") return print_types();
  const Codec named{.name = words.at(1)};
  const GgmlType& type = ggml_type(named);
  if (words[0] == "decode") {
    const auto bytes = read_input<std::byte>();
    std::vector<float> weights(bytes.size() / type.block_bytes * type.block);
    decode_ggml(type, bytes, weights);
    return write_output(weights);
  }
  const Codec* codec = find_ggml_codec(named.name);
  if (codec == nullptr) fail("no codec is named {}", named.name);
  auto weights = read_input<float>();
  const Quantized quantized =
      encode(*codec, weights, std::stoll(words.at(2)), {.search = words.at(3) == "1"});
  std::vector<std::byte> bytes(type.bytes(std::ssize(weights)));
  pack_ggml(quantized, bytes);
  decode(quantized, weights);
  write_output(weights);
  write_output(bytes);
}

}  // namespace
}  // namespace bitwright

int main(int count, char** words) try {
  bitwright::run({words + 1, words + count});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
