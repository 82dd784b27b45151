#include <vector>

#include "fuzz.h"
#include "target/gguf/file.h"
#include "target/gguf/gguf.h"

void bitwright::read_input(std::string_view input, const fs::path& folder) {
  const fs::path path = put(folder / "input.gguf", input);
  summarize_gguf(path);
  const gguf::File file = gguf::open_file(path);
  for (const auto& [record, bytes] : file.tensors) {
    if (!is_decodable(record.type)) continue;
    std::vector<float> weights(record.rows() * record.cols());
    decode_ggml(record.type, bytes, weights);
  }
}
