#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "base/error.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The default limit on backtracking stops even a linear pattern on a 10 MB run of one character.
pcre2_match_context* match_context() {
  static const auto context = [] {
    std::shared_ptr<pcre2_match_context> made(pcre2_match_context_create(nullptr),
                                              pcre2_match_context_free);
    pcre2_set_match_limit(made.get(), 1'000'000'000);
    return made;
  }();
  return context.get();
}

// Patterns are written for Oniguruma, whose \s differs from PCRE2's by U+180E, and whose Han leaves
// out the punctuation that other scripts share.
std::string_view take_item(std::string_view& rest) {
  if (constexpr std::string_view kHan = R"(\p{Han})"; rest.starts_with(kHan)) {
    rest.remove_prefix(kHan.size());
    return R"(\p{sc=Han})";
  }
  const std::string_view item = rest.substr(0, rest[0] == '\\' ? 2 : 1);
  rest.remove_prefix(item.size());
  return item == R"(\s)" ? R"(\p{White_Space})" : item == R"(\S)" ? R"(\P{White_Space})" : item;
}

// Takes the rest of a character class, after its "[". PCRE2 would read a class within it as plain
// characters, so [a[b]] becomes [ab], and [a&&[^b]] becomes (?:(?![b])[a]).
std::string take_class(std::string_view& rest, std::string_view expression) {
  const auto unsupported = [&] {
    refuse("the tokenizer's pattern {} nests character classes in a way that is not supported",
           expression);
  };
  const auto take_inner = [&] {
    std::string members;
    while (!rest.empty() && rest[0] != ']') {
      if (rest[0] == '[' || rest.starts_with("&&")) unsupported();
      members += take_item(rest);
    }
    if (!rest.empty()) rest.remove_prefix(1);
    return members;
  };
  std::string members;
  while (!rest.empty() && rest[0] != ']') {
    if (rest.starts_with("&&[^") && !members.starts_with('^')) {
      rest.remove_prefix(4);
      const std::string excluded = take_inner();
      if (!rest.starts_with(']')) unsupported();
      rest.remove_prefix(1);
      return fmt::format("(?:(?![{}])[{}])", excluded, members);
    }
    if (rest.starts_with("&&") || rest.starts_with("[^") || rest.starts_with("[:")) unsupported();
    const std::string_view item = take_item(rest);
    members += item == "[" ? take_inner() : std::string(item);
  }
  return "[" + members;
}

std::string to_pcre(std::string_view expression) {
  std::string result;
  for (std::string_view rest = expression; !rest.empty();) {
    const std::string_view item = take_item(rest);
    result += item == "[" ? take_class(rest, expression) : std::string(item);
  }
  return result;
}

}  // namespace

Pattern::Pattern(std::string_view expression) {
  const std::string source = to_pcre(expression);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(bytes_of(source), source.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                    &error, &offset, nullptr);
  if (code == nullptr) {
    refuse("the tokenizer's pattern {} is not valid: {}", expression, error_text(error));
  }
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where there is no JIT, PCRE2 interprets
}

Pattern Pattern::literal(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return Pattern(escaped);
}

std::optional<Match> Pattern::find(std::string_view text, std::size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (from >= text.size()) return std::nullopt;
  // Checking UTF-8 here would read the rest of the text once for every match.
  const int status =
      pcre2_match(static_cast<const pcre2_code*>(code_.get()), bytes_of(text), text.size(), from,
                  PCRE2_NO_UTF_CHECK, data.get(), match_context());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) refuse("the tokenizer's pattern fails on this text: {}", error_text(status));
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data.get());
  return Match{.begin = offsets[0], .end = offsets[1]};
}

std::optional<Match> Pattern::next(std::string_view text, Match previous) const {
  const bool empty = previous.begin == previous.end;
  return find(text, previous.end + (empty ? first_character(text.substr(previous.end)).size() : 0));
}

}  // namespace bitwright
