// Writes the float32 logits, [tokens, vocabulary], of one sequence of token ids.
// STORED is a quantized model of SOURCE, or "-" for the source itself.

#include <cstdint>
#include <exception>
#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "eval/evaluate.h"
#include "family/registry.h"
#include "target/stored_model.h"

namespace bitwright {
namespace {

Windows read_ids(const fs::path& path) {
  std::ifstream file(path);
  Windows windows;
  windows.ids.assign(std::istream_iterator<std::int32_t>(file), {});
  windows.length = windows.tokens();
  if (!file.eof() || windows.ids.empty()) refuse("{} is not a list of ids", path.string());
  return windows;
}

// The usual oracle for GGUF multiplies through BLAS, and so leaves inputs as they are.
void write_logits(const fs::path& folder, std::string_view stored_path, const fs::path& ids,
                  const fs::path& out) {
  const Source source(folder, identify);
  Candidate model{.weights = &source};
  std::unique_ptr<StoredModel> stored;
  if (stored_path != "-") {
    stored = open_stored_model(stored_path, source);
    model = {.weights = stored.get()};
    if (!find_gguf(stored_path)) model.inputs = stored->input_roundings();
  }
  const std::vector<float> logits = compute_logits(source.architecture(), model, read_ids(ids));
  const auto bytes = std::as_bytes(std::span(logits));
  RandomAccessFile(out, std::ssize(bytes)).write(0, bytes);
}

}  // namespace
}  // namespace bitwright

int main(int argc, char** argv) {
  if (argc != 5) {
    std::cerr << "usage: pipeline_probe SOURCE STORED|- IDS_FILE OUT_FILE\n";
    return 2;
  }
  try {
    bitwright::write_logits(argv[1], argv[2], argv[3], argv[4]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
