#include "text/calibration.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/random.h"
#include "text/packing.h"

namespace bitwright {
namespace {

constexpr std::int64_t kMinLength = 2;
constexpr std::int64_t kMaxLength = std::int64_t{1} << 20;

// The longest passage, in windows. Short ones put many built-in documents into few windows. Chats
// and the user's text get long ones, so that a window is one unbroken stretch.
constexpr double kShortPassage = 0.625;
constexpr double kLongPassage = 2;

// The user's text is shared among the parts only if it has about this many windows.
constexpr std::int64_t kWindowsToShare = 8;

// Passages that must stay within one part.
using Unit = std::vector<Passage>;

// Text dealt among the three parts.
struct Shares {
  std::deque<std::vector<Document>> documents;  // what the passages point into
  std::vector<Category> statistics, scoring, check;
};

void check_length(std::int64_t length) {
  if (length < kMinLength || length > kMaxLength) {
    refuse("the sequence length must be from {} to {}, not {}", kMinLength, kMaxLength, length);
  }
}

std::int64_t windows_for(std::int64_t tokens, std::int64_t length) {
  return tokens <= 0 ? 0 : (tokens - 1) / length + 1;
}

std::size_t passage_bytes(double windows, std::int64_t length) {
  return static_cast<std::size_t>(windows * static_cast<double>(length * kBytesPerToken));
}

// std::shuffle differs between standard libraries.
template <class T>
std::vector<T> shuffled(std::vector<T> items, std::uint64_t seed) {
  for (std::size_t n = items.size(); n > 1; --n) {
    std::swap(items[n - 1], items[keyed_bits({seed, items.size(), n}) % n]);
  }
  return items;
}

// A fixed eighth of the units is for the check. The seed sends a third of the rest to scoring.
void deal(std::vector<Unit> units, std::uint64_t seed, Shares& shares) {
  Category statistics;
  Category scoring;
  Category check;
  const auto append = [](Category& to, const Unit& unit) {
    to.insert(to.end(), unit.begin(), unit.end());
  };
  std::vector<Unit> rest;
  for (std::size_t i = 0; i < units.size(); ++i) {
    if (i % 8 == 3) {
      append(check, units[i]);
    } else {
      rest.push_back(std::move(units[i]));
    }
  }
  rest = shuffled(std::move(rest), seed);
  for (std::size_t i = 0; i < rest.size(); ++i) append(i % 3 == 2 ? scoring : statistics, rest[i]);
  shares.statistics.push_back(shuffled(std::move(statistics), seed));
  shares.scoring.push_back(shuffled(std::move(scoring), seed));
  shares.check.push_back(shuffled(std::move(check), 0));
}

Shares share_corpus(const ChatMarkup& markup, const TextRequest& request) {
  Shares shares;
  for (const CorpusFile& file : corpus_files()) {
    std::vector<Unit> units;
    for (const Document& document : shares.documents.emplace_back(read_documents(file, markup))) {
      const double windows = document.is_chat ? kLongPassage : kShortPassage;
      units.push_back(cut_passages(document, passage_bytes(windows, request.length)));
    }
    deal(std::move(units), request.seed, shares);
  }
  return shares;
}

// A file can be one long document, so here each passage is dealt by itself.
Shares share_files(const ChatMarkup& markup, const TextRequest& request) {
  Shares shares;
  std::vector<std::vector<Unit>> files;
  std::int64_t bytes = 0;
  for (const fs::path& path : request.files) {
    std::vector<Unit>& units = files.emplace_back();
    for (const Document& document : shares.documents.emplace_back(read_documents(path, markup))) {
      for (const Passage& passage :
           cut_passages(document, passage_bytes(kLongPassage, request.length))) {
        units.push_back({passage});
        bytes += std::ssize(passage.text);
      }
    }
  }
  for (std::vector<Unit>& units : files) {
    if (bytes >= kWindowsToShare * request.length * kBytesPerToken) {
      deal(std::move(units), request.seed, shares);
    } else {
      Category& all = shares.statistics.emplace_back();
      for (const Unit& unit : units) all.push_back(unit.front());
    }
  }
  return shares;
}

// Drops an incomplete last window, or shortens the windows to it if it is the only one.
void finish(Windows& windows, std::string_view part, std::int64_t wanted, Progress& progress) {
  if (wanted > 0 && windows.ids.empty()) refuse("the text for {} has no tokens", part);
  if (wanted > 0) windows.length = std::min(windows.length, windows.tokens());
  windows.ids.resize(windows.count() * windows.length);
  if (windows.tokens() < wanted) {
    progress.warn(fmt::format("the text has only {} of the {} tokens wanted for {}",
                              windows.tokens(), wanted, part));
  }
}

std::vector<TokenId> encode_file(const Tokenizer& tokenizer, const fs::path& file) {
  std::string text;
  for (const Document& document : read_documents(file, ChatMarkup(tokenizer))) {
    if (!text.empty() && !document.is_chat) text += "\n\n";
    text += document.text;
  }
  std::vector<TokenId> ids = tokenizer.encode(text);
  if (ids.empty()) refuse("{} has no tokens", file.string());
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  if (vocabulary.add_bos && vocabulary.bos && ids.front() != vocabulary.bos) {
    ids.insert(ids.begin(), *vocabulary.bos);
  }
  if (vocabulary.add_eos && vocabulary.eos) ids.push_back(*vocabulary.eos);
  return ids;
}

}  // namespace

Calibration load_calibration(const Tokenizer& tokenizer, const TextRequest& request,
                             Progress& progress) {
  check_length(request.length);
  const ChatMarkup markup(tokenizer);
  const Shares corpus = share_corpus(markup, request);
  const Shares files = share_files(markup, request);
  const bool has_files = !request.files.empty();

  const auto held_out = [&](std::string_view part, auto share, std::int64_t tokens) {
    const std::int64_t count = windows_for(tokens, request.length);
    Windows windows{.length = request.length};
    pack(tokenizer, files.*share, count, windows);
    if (has_files && windows.count() < count) {
      progress.warn(fmt::format(
          "the calibration text can spare {} of the {} tokens wanted for {}; the rest come from "
          "the built-in corpus",
          windows.tokens(), tokens, part));
    }
    pack(tokenizer, corpus.*share, count, windows);
    finish(windows, part, tokens, progress);
    return windows;
  };

  Windows statistics{.length = request.length};
  const Shares& main = has_files ? files : corpus;
  const std::int64_t count =
      windows_for(request.statistics_tokens + request.extra_tokens, request.length);
  pack(tokenizer, main.statistics, count, statistics);
  if (request.scoring_tokens <= 0) pack(tokenizer, main.scoring, count, statistics);
  finish(statistics, "statistics", request.statistics_tokens, progress);

  Calibration result{.statistics = std::move(statistics),
                     .scoring = held_out("scoring", &Shares::scoring, request.scoring_tokens),
                     .check = held_out("the final check", &Shares::check, request.check_tokens)};
  progress.note(fmt::format("{}: {} tokens for statistics, {} for scoring, {} for the final check",
                            has_files ? "calibration text" : "built-in corpus",
                            result.statistics.tokens(), result.scoring.tokens(),
                            result.check.tokens()));
  return result;
}

Windows load_eval_text(const Tokenizer& tokenizer, const fs::path& file, std::int64_t tokens,
                       std::int64_t length, Progress& progress) {
  check_length(length);
  const std::vector<TokenId> ids = encode_file(tokenizer, file);
  const std::int64_t count = windows_for(tokens, length);
  Windows windows{.length = length};
  if (count > std::ssize(ids) / length) {
    windows.ids = ids;
  } else {
    for (std::int64_t i = 0; i < count; ++i) {
      const auto start = ids.begin() + i * ((std::ssize(ids) - length) / count);
      windows.ids.insert(windows.ids.end(), start, start + length);
    }
  }
  finish(windows, "evaluation", tokens, progress);
  progress.note(fmt::format("{}: {} of its {} tokens", file.filename().string(), windows.tokens(),
                            ids.size()));
  return windows;
}

}  // namespace bitwright
