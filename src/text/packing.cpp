#include "text/packing.h"

#include <algorithm>
#include <deque>
#include <span>

namespace bitwright {
namespace {

// Drops blank lines at both ends, and keeps the first line's indentation.
std::string_view trim(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\n") + 1);
  return text.substr(text.rfind('\n', text.find_first_not_of(" \t\n")) + 1);
}

// One category's tokens: each passage in turn, and then whatever did not fit its window.
class Stream {
 public:
  explicit Stream(const Category& passages) : fresh_(passages) {
    for (const Passage& passage : passages)
      total_bytes_ += static_cast<double>(passage.text.size());
  }

  [[nodiscard]] bool empty() const { return fresh_.empty() && leftovers_.empty(); }
  [[nodiscard]] bool is_fresh() const { return !fresh_.empty(); }
  [[nodiscard]] bool next_is_chat() const { return !fresh_.empty() && fresh_.front().is_chat; }

  // In tokens for each byte that it has, so that a script that takes many does not crowd out
  // others.
  [[nodiscard]] double share_used(double extra_tokens) const {
    return (used_tokens_ + extra_tokens) / total_bytes_;
  }

  // Appends what fits of the next piece to `window`, which may hold `length` tokens, and will
  // follow `before`.
  void pour(const Tokenizer& tokenizer, std::int64_t length, std::vector<TokenId>& window,
            Windows& before) {
    Piece piece = next(tokenizer);
    if (piece.ids.empty()) return;
    before.kinds[before.tokens() + std::ssize(window)] = piece.kind;
    const Vocabulary& vocabulary = tokenizer.vocabulary();
    if (window.empty() && vocabulary.add_bos && vocabulary.bos && piece.ids[0] != vocabulary.bos) {
      window.push_back(*vocabulary.bos);
    }
    const auto taken = std::min<std::int64_t>(length - std::ssize(window), std::ssize(piece.ids));
    window.insert(window.end(), piece.ids.begin(), piece.ids.begin() + taken);
    piece.ids.erase(piece.ids.begin(), piece.ids.begin() + taken);
    used_tokens_ += static_cast<double>(taken);
    if (!piece.ids.empty()) leftovers_.push_back(std::move(piece));
  }

 private:
  struct Piece {
    std::vector<TokenId> ids;
    std::string_view kind;
  };

  Piece next(const Tokenizer& tokenizer) {
    Piece piece;
    if (fresh_.empty()) {
      piece = std::move(leftovers_.front());
      leftovers_.pop_front();
      return piece;
    }
    const auto [text, is_chat, kind] = fresh_.front();
    fresh_ = fresh_.subspan(1);
    piece.ids = tokenizer.encode(std::string(text) + (is_chat ? "" : "\n\n"));
    piece.kind = kind;
    return piece;
  }

  std::span<const Passage> fresh_;
  std::deque<Piece> leftovers_;
  double total_bytes_ = 0;
  double used_tokens_ = 0;
};

}  // namespace

std::vector<Passage> cut_passages(const Document& document, std::size_t max_bytes) {
  std::vector<Passage> passages;
  for (std::string_view rest = document.is_chat ? document.text : trim(document.text);
       !rest.empty();) {
    const std::string_view head = rest.substr(0, cut_point(rest, max_bytes));
    rest.remove_prefix(head.size());
    const std::string_view text = document.is_chat ? head : trim(head);
    if (!text.empty()) passages.push_back({.text = text, .is_chat = document.is_chat});
  }
  return passages;
}

void pack(const Tokenizer& tokenizer, const std::vector<Category>& categories, std::int64_t count,
          Windows& windows, const Category* long_text) {
  constexpr std::int64_t kFirstLong = 12;
  constexpr double kHalfPassage = 0.3;  // in windows; so a small category waits for its turn
  const Category none;
  Stream long_stream(long_text != nullptr ? *long_text : none);
  std::vector<Stream> streams(categories.begin(), categories.end());
  std::vector<TokenId> window(windows.ids.begin() + windows.count() * windows.length,
                              windows.ids.end());
  windows.ids.resize(windows.ids.size() - window.size());
  // In use a chat starts at position 0, so it waits for a new window unless it is a window behind.
  const auto urgency = [&](const Stream& stream) {
    const bool waits = stream.next_is_chat() && !window.empty();
    return stream.share_used((kHalfPassage + (waits ? 1 : 0)) *
                             static_cast<double>(windows.length));
  };
  while (windows.count() < count) {
    std::erase_if(streams, [](const Stream& stream) { return stream.empty(); });
    if (streams.empty()) break;
    const bool is_long = long_text != nullptr && windows.count() % (8 * kLongWindow) == kFirstLong;
    const std::int64_t span = is_long ? kLongWindow : 1;
    Stream& stream = is_long && window.empty() && long_stream.is_fresh()
                         ? long_stream
                         : *std::ranges::min_element(streams, {}, urgency);
    stream.pour(tokenizer, span * windows.length, window, windows);
    if (std::ssize(window) < span * windows.length) continue;
    for (std::int64_t i = 1; i < span; ++i) windows.continuing.insert(windows.count() + i);
    windows.ids.insert(windows.ids.end(), window.begin(), window.end());
    window.clear();
  }
  windows.ids.insert(windows.ids.end(), window.begin(), window.end());
  if (windows.count() > count) windows.ids.resize(count * windows.length);
}

}  // namespace bitwright
