#include "text/speakers.h"

#include <algorithm>
#include <span>

namespace bitwright {

void weigh_by_speaker(const Tokenizer& tokenizer, const ChatMarkup& markup, Windows& windows) {
  std::vector<std::pair<std::vector<TokenId>, Turn>> markers;
  for (const auto& [text, turn] : markup.turn_markers())
    markers.emplace_back(tokenizer.encode(text), turn);
  windows.weights.clear();
  Turn turn = Turn::None;
  std::int64_t unmarked = 0;  // where the passage began, until one of its turns does
  for (std::int64_t at = 0; at < windows.tokens(); ++at) {
    if (windows.kinds.contains(at) ||
        (at % windows.length == 0 && !windows.continuing.contains(at / windows.length))) {
      turn = Turn::None;
      unmarked = at;
    }
    const std::span so_far = std::span(windows.ids).first(at + 1);
    for (const auto& [ids, next] : markers) {
      if (ids.empty() || ids.size() > so_far.size() ||
          !std::ranges::equal(so_far.last(ids.size()), ids))
        continue;
      turn = next;
      // A passage that starts within a turn shows whose it was by who speaks next.
      if (unmarked >= 0 && turn == Turn::Answer)
        std::fill(windows.weights.begin() + unmarked, windows.weights.end(), kPromptWeight);
      if (turn != Turn::None) unmarked = -1;
    }
    windows.weights.push_back(turn == Turn::Prompt ? kPromptWeight : 1);
  }
}

}  // namespace bitwright
