#pragma once

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/random.h"
#include "text/calibration.h"
#include "toy_tokenizer.h"

namespace bitwright {

struct Log : Progress {
  void note(const std::string& message) override { notes.push_back(message); }
  void warn(const std::string& message) override { warnings.push_back(message); }
  std::vector<std::string> notes, warnings;
};

/// With the toy tokenizer a token is a byte.
inline std::string text_of(const Windows& windows) {
  return {windows.ids.begin(), windows.ids.end()};
}

/// Random words, which repeat nothing.
inline std::string prose(std::uint64_t seed, std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) {
    const std::uint64_t bits = keyed_bits({seed, text.size()});
    text += text.size() % 7 == 5 ? ' ' : static_cast<char>('a' + bits % 26);
  }
  return text;
}

class Text : public testing::Test {
 protected:
  fs::path file(const std::string& name, std::string_view content) {
    fs::create_directories((folder / name).parent_path());
    write_text(folder / name, content);
    return folder / name;
  }

  Calibration load(const TextRequest& request) { return load_calibration(tokenizer, request, log); }

  Calibration load(std::vector<fs::path> files, std::int64_t tokens, std::uint64_t seed = 0) {
    return load({std::move(files), tokens, tokens, tokens, 512, seed});
  }

  TempDir folder;
  Tokenizer tokenizer = load_tokenizer(toy_spec());
  Log log;
};

}  // namespace bitwright
