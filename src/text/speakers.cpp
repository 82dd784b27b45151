#include "text/speakers.h"

#include <algorithm>
#include <span>

namespace bitwright {

void weigh_by_speaker(const Tokenizer& tokenizer, const ChatMarkup& markup, Windows& windows) {
  std::vector<std::pair<std::vector<TokenId>, bool>> markers;
  for (const auto& [text, answers] : markup.turn_markers())
    markers.emplace_back(tokenizer.encode(text), answers);
  windows.weights.clear();
  bool answers = true;
  for (std::int64_t at = 0; at < windows.tokens(); ++at) {
    // A turn that was cut short ends with its passage or its window.
    if (at % windows.length == 0 || windows.kinds.contains(at)) answers = true;
    const std::span so_far = std::span(windows.ids).first(at + 1);
    for (const auto& [ids, then_answers] : markers) {
      if (!ids.empty() && ids.size() <= so_far.size() &&
          std::ranges::equal(so_far.last(ids.size()), ids))
        answers = then_answers;
    }
    windows.weights.push_back(answers ? 1 : kPromptWeight);
  }
}

}  // namespace bitwright
