#pragma once

#include <span>
#include <string_view>

namespace bitwright {

struct CorpusFile {
  std::string_view name;
  std::string_view content;
};

/// The files of corpus/, one a category, by name. generated.cmake compiles them in.
std::span<const CorpusFile> corpus_files();

}  // namespace bitwright
