#include "text/sampling.h"

#include <algorithm>

#include "text/repeats.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

constexpr std::size_t kBytesToKeepAnEntry = 64;

}  // namespace

void PassageSample::add(const Passage& passage) {
  const std::uint64_t hash = hash_text(passage.text);
  if (hash >= ceiling_) return;
  Entry& entry = entries_[hash];
  if (++entry.copies > 1) return;
  entry.passage = {.text = std::string(passage.text), .is_chat = passage.is_chat};
  entry.position = added_++;
  bytes_ += passage.text.size() + kBytesToKeepAnEntry;
  while (bytes_ > max_bytes_ && entries_.size() > 1) {
    const auto last = entries_.extract(std::prev(entries_.end()));
    bytes_ -= last.mapped().passage.text.size() + kBytesToKeepAnEntry;
    ceiling_ = last.key();
  }
}

std::vector<PassageSample::Entry> PassageSample::entries() && {
  std::vector<Entry> ordered;
  ordered.reserve(entries_.size());
  for (auto& [hash, entry] : entries_) ordered.push_back(std::move(entry));
  std::ranges::sort(ordered, {}, &Entry::position);
  return ordered;
}

void StretchSample::append(std::string_view text) {
  text_bytes_ += std::ssize(text);
  while (!text.empty()) {
    if (room_ == 0) {
      room_ = stretch_bytes_;
      if (++current_ % stride_ == 0) stretches_.emplace_back();
      if (stretches_.size() > 2 * count_) {
        for (std::size_t i = 1; i <= count_; ++i) stretches_[i] = std::move(stretches_[2 * i]);
        stretches_.resize(count_ + 1);
        stride_ *= 2;
      }
    }
    const bool fills = text.size() > room_;
    const std::size_t taken = fills ? character_start(text, room_) : text.size();
    if (current_ % stride_ == 0) stretches_.back() += text.substr(0, taken);
    text.remove_prefix(taken);
    room_ = fills ? 0 : room_ - taken;
  }
}

}  // namespace bitwright
