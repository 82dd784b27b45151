#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"
#include "text/tables.h"

namespace bitwright {

inline constexpr std::size_t kMaxRecordBytes = std::size_t{32} << 20;

/// A file's text, a little at a time: decompressed, without a byte-order mark, and with LF for CRLF
/// and CR. Throws InputError, with the line, at bytes that are not UTF-8 or are NUL.
class TextStream {
 public:
  explicit TextStream(const fs::path& path);

  /// What has been read and not dropped. It ends between characters, and lasts until read_more.
  [[nodiscard]] std::string_view held() const { return std::string_view(text_).substr(start_); }

  /// False at the end of the file. Throws InputError if kMaxRecordBytes are held already.
  bool read_more();

  void drop(std::size_t bytes);

  /// "FILE, line N,", where what is held starts.
  [[nodiscard]] std::string place() const { return place_after(0); }

 private:
  [[nodiscard]] std::string place_after(std::size_t bytes) const;
  void append(std::string_view valid);

  std::string name_;
  ByteSource source_;
  std::string text_;
  std::size_t start_ = 0;
  std::string unfinished_;  ///< The first bytes of a character.
  std::int64_t line_ = 1;
  bool started_ = false;
  bool after_return_ = false;
};

}  // namespace bitwright
