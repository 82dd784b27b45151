#include "text/text_stream.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <memory>
#include <utility>

#include "base/error.h"
#include "text/text_files.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

constexpr std::size_t kBlockBytes = 1 << 15;
constexpr std::size_t kLongestCharacter = 4;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

ByteSource open_bytes(const fs::path& path) {
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!*file) refuse("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  if (const std::string codec = text_format(path).codec; !codec.empty()) {
    return [path, codec, source = tables(path).decompress(path, codec)](std::span<char> buffer) {
      try {
        return source(buffer);
      } catch (const std::runtime_error& error) {
        refuse("{} is not a whole {} file ({}); copy it again, or correct its name", path.string(),
               codec, error.what());
      }
    };
  }
  return [path, file](std::span<char> buffer) {
    if (file->read(buffer.data(), std::ssize(buffer)).bad()) fail("cannot read {}", path.string());
    return static_cast<std::size_t>(file->gcount());
  };
}

}  // namespace

TextStream::TextStream(const fs::path& path) : name_(path.string()), source_(open_bytes(path)) {}

bool TextStream::read_more() {
  text_.erase(0, std::exchange(start_, 0));
  if (text_.size() >= kMaxRecordBytes) {
    refuse("{} starts a record of over {} MiB; close any open quote or bracket, or split it",
           place(), kMaxRecordBytes >> 20);
  }
  // Doubling keeps the search for a long record's end linear.
  const std::size_t wanted =
      std::max(kBlockBytes, std::min(text_.size(), kMaxRecordBytes - text_.size()));
  std::string bytes = std::move(unfinished_);
  const std::size_t carried = bytes.size();
  bytes.resize(carried + wanted);
  const std::size_t fresh = source_(std::span(bytes).subspan(carried));
  bytes.resize(carried + fresh);

  const std::size_t nul = bytes.find('\0');
  const std::size_t valid = std::min(nul, valid_utf8_length(bytes));
  append(std::string_view(bytes).substr(0, valid));
  if (nul != std::string::npos) {
    refuse(
        "{} is not UTF-8 text: it has NUL bytes, as UTF-16 and binary files do; save it as UTF-8",
        place_after(text_.size()));
  }
  if (bytes.size() - valid >= (fresh == 0 ? 1 : kLongestCharacter)) {
    refuse("{} is not UTF-8; save the file as UTF-8 text", place_after(text_.size()));
  }
  unfinished_ = bytes.substr(valid);
  return fresh > 0;
}

void TextStream::append(std::string_view valid) {
  if (valid.empty()) return;
  if (!std::exchange(started_, true) && valid.starts_with(kByteOrderMark)) {
    valid.remove_prefix(kByteOrderMark.size());
  }
  while (!valid.empty()) {
    if (after_return_ && valid.starts_with('\n')) valid.remove_prefix(1);
    const std::string_view run = valid.substr(0, valid.find('\r'));
    after_return_ = run.size() < valid.size();
    text_ += run;
    if (after_return_) text_ += '\n';
    valid.remove_prefix(run.size() + (after_return_ ? 1 : 0));
  }
}

void TextStream::drop(std::size_t bytes) {
  const std::string_view gone = held().substr(0, bytes);
  line_ += std::ranges::count(gone, '\n');
  start_ += gone.size();
}

std::string TextStream::place_after(std::size_t bytes) const {
  return fmt::format("{}, line {},", name_,
                     line_ + std::ranges::count(held().substr(0, bytes), '\n'));
}

}  // namespace bitwright
