#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace bitwright {

/// `bytes` as a byte-level tokenizer spells them, one printable character for each.
std::string spell_bytes(std::string_view bytes);

/// What happens to text before BPE: it is normalized, then cut into words.
class Pretokenizer {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// Reads the "normalizer" and "pre_tokenizer" of tokenizer.json, and sets the kind and the
  /// splitting of `vocabulary`.
  Pretokenizer(const nlohmann::json& file, Vocabulary& vocabulary);

  [[nodiscard]] std::string normalize(std::string_view text) const;

  /// Gives `sink` each word, spelled as tokens are. `at_start`: nothing comes before `text`.
  void split(std::string_view text, bool at_start, const Sink& sink) const {
    run(0, text, at_start, sink);
  }

 private:
  void add_normalizer(const nlohmann::json& spec, Splitting& splitting);
  void add_step(const nlohmann::json& spec, Vocabulary& vocabulary);
  void run(std::size_t step, std::string_view text, bool at_start, const Sink& sink) const;

  std::vector<std::function<std::string(std::string_view)>> normalizers_;
  std::vector<std::function<void(std::string_view, bool, const Sink&)>> steps_;
};

}  // namespace bitwright
