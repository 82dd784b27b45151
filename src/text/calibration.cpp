#include "text/calibration.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/random.h"
#include "text/eval_text.h"
#include "text/packing.h"
#include "text/repeats.h"
#include "text/sampling.h"
#include "text/speakers.h"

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

// The size of the sample of the user's text. It allows for the other parts' shares, long tokens and
// repeats.
constexpr double kLeastSampleBytes = 4 << 20;
constexpr double kSampleBytesPerToken = 24;
constexpr double kMostSampleBytes = 1e15;

// The shares of repeats that are worth a note, and a warning.
constexpr double kFewRepeats = 0.01;
constexpr double kManyRepeats = 0.5;

// Passages that must stay within one part.
using Unit = std::vector<Passage>;

// Text dealt among the three parts.
struct Shares {
  std::deque<std::vector<Document>> documents;  // what the passages point into
  std::vector<Category> statistics, scoring, check;
  Category long_text;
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

// A fixed eighth of the units may be for the check. The seed sends a third of the rest to scoring.
void deal(std::vector<Unit> units, std::uint64_t seed, bool for_check, Shares& shares) {
  Category statistics;
  Category scoring;
  Category check;
  const auto append = [](Category& to, const Unit& unit) {
    to.insert(to.end(), unit.begin(), unit.end());
  };
  std::vector<Unit> rest;
  for (std::size_t i = 0; i < units.size(); ++i) {
    if (for_check && i % 8 == 3) {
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
    const std::string_view kind = file.name.substr(0, file.name.find('.'));
    const std::vector<Document>& documents =
        shares.documents.emplace_back(read_documents(file, markup));
    if (kind == "long") {
      for (const Document& document : documents)
        shares.long_text.push_back({document.text, false, kind});
      shares.long_text = shuffled(std::move(shares.long_text), request.seed);
      continue;
    }
    std::vector<Unit> units;
    for (const Document& document : documents) {
      const double windows = document.is_chat ? kLongPassage : kShortPassage;
      units.push_back(cut_passages(document, passage_bytes(windows, request.length)));
      for (Passage& passage : units.back()) passage.kind = kind;
    }
    deal(std::move(units), request.seed, /*for_check=*/true, shares);
  }
  return shares;
}

PassageSample sample_files(const ChatMarkup& markup, const TextRequest& request,
                           Progress& progress) {
  const auto tokens =
      static_cast<double>(std::max({request.statistics_tokens + request.extra_tokens,
                                    request.scoring_tokens, request.check_tokens, request.length}));
  PassageSample sample(static_cast<std::size_t>(
      std::clamp(tokens * kSampleBytesPerToken, kLeastSampleBytes, kMostSampleBytes)));
  const std::size_t longest = passage_bytes(kLongPassage, request.length);
  read_documents(request.files, request.column, markup, progress, [&](const Document& document) {
    for (const Passage& passage : cut_passages(document, longest)) sample.add(passage);
  });
  return sample;
}

// The sample without what repeats itself, or the text of the check's own file.
std::vector<Document> distinct_passages(PassageSample sample, const ChatMarkup& markup,
                                        const std::vector<std::string>& check_text,
                                        Progress& progress) {
  SeenText checked(markup, SeenText::Numbers::Matter);
  for (const std::string& text : check_text) checked.add({.text = text, .is_chat = true});
  SeenText earlier(markup, SeenText::Numbers::Matter);
  std::vector<Document> passages;
  double sampled = 0;
  double kept = 0;
  for (const PassageSample::Entry& entry : std::move(sample).entries()) {
    Document passage = earlier.add_thinned(checked.apart(entry.passage));
    sampled += static_cast<double>(entry.copies * std::ssize(entry.passage.text));
    kept += static_cast<double>(passage.text.size());
    if (!passage.text.empty()) passages.push_back(std::move(passage));
  }
  const double share = 1 - kept / sampled;
  const std::string message =
      fmt::format("{:.0f}% of the calibration text repeats {}, and is left out{}", 100 * share,
                  check_text.empty() ? "itself" : "itself or the check's text",
                  passages.empty() ? "; the built-in corpus takes its place" : "");
  if (share >= kManyRepeats) {
    progress.warn(message);
  } else if (share >= kFewRepeats) {
    progress.note(message);
  }
  return passages;
}

// Takes out of the check what the other parts have too.
void set_check_apart(const ChatMarkup& markup, Shares& shares) {
  const auto copy = [](const Passage& passage) {
    return Document{.text = std::string(passage.text), .is_chat = passage.is_chat};
  };
  SeenText rest(markup, SeenText::Numbers::Ignored);
  for (const Passage& passage : shares.statistics.front()) rest.add(copy(passage));
  for (const Passage& passage : shares.scoring.front()) rest.add(copy(passage));
  Category& check = shares.check.front();
  std::vector<Document>& kept = shares.documents.emplace_back();
  for (const Passage& passage : check) kept.push_back(rest.apart(copy(passage)));
  check.clear();
  for (const Document& passage : kept) {
    if (!passage.text.empty()) check.push_back({passage.text, passage.is_chat});
  }
}

// A file can be one long document, so here each passage is dealt by itself.
Shares share_files(const ChatMarkup& markup, const TextRequest& request,
                   const std::vector<std::string>& check_text, Progress& progress) {
  Shares shares;
  if (request.files.empty()) return shares;
  std::vector<Unit> units;
  std::int64_t bytes = 0;
  for (const Document& passage : shares.documents.emplace_back(distinct_passages(
           sample_files(markup, request, progress), markup, check_text, progress))) {
    units.push_back({{passage.text, passage.is_chat}});
    bytes += std::ssize(passage.text);
  }
  if (bytes >= kWindowsToShare * request.length * kBytesPerToken) {
    deal(std::move(units), request.seed, /*for_check=*/request.check_file.empty(), shares);
    if (request.check_tokens > 0 && request.check_file.empty()) set_check_apart(markup, shares);
  } else if (bytes > 0) {
    Category& all = shares.statistics.emplace_back();
    for (const Unit& unit : units) all.push_back(unit.front());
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

EvalText take_eval_text(const Tokenizer& tokenizer, const fs::path& file, std::string_view column,
                        std::int64_t tokens, std::int64_t length, std::string_view part,
                        Progress& progress) {
  EvalText text =
      read_eval_text(tokenizer, file, column, windows_for(tokens, length), length, progress);
  finish(text.windows, part, tokens, progress);
  progress.note(fmt::format("{}: {} tokens of its {} bytes of text", file.filename().string(),
                            text.windows.tokens(), text.file_bytes));
  return text;
}

}  // namespace

Calibration load_calibration(const Tokenizer& tokenizer, const TextRequest& request,
                             Progress& progress) {
  check_length(request.length);
  constexpr std::string_view kCheck = "the final check";
  const ChatMarkup markup(tokenizer);
  const bool has_check_file = !request.check_file.empty() && request.check_tokens > 0;
  EvalText own_check;
  if (has_check_file) {
    const auto take = [&](std::string_view column) {
      return take_eval_text(tokenizer, request.check_file, column, request.check_tokens,
                            request.length, kCheck, progress);
    };
    try {
      own_check = take(request.column);
    } catch (const InputError&) {  // the column may be meant for the calibration's files alone
      if (request.column.empty() || request.files.empty()) throw;
      own_check = take({});
    }
  }
  const Shares corpus = share_corpus(markup, request);
  const Shares files = share_files(markup, request, own_check.sources, progress);
  const bool has_files = !files.statistics.empty();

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
  pack(tokenizer, main.statistics, count, statistics,
       request.long_windows ? &main.long_text : nullptr);
  if (request.scoring_tokens <= 0) pack(tokenizer, main.scoring, count, statistics);
  finish(statistics, "statistics", request.statistics_tokens, progress);

  Calibration result{.statistics = std::move(statistics),
                     .scoring = held_out("scoring", &Shares::scoring, request.scoring_tokens),
                     .check = has_check_file
                                  ? std::move(own_check.windows)
                                  : held_out(kCheck, &Shares::check, request.check_tokens)};
  for (Windows* part : {&result.statistics, &result.scoring})
    weigh_by_speaker(tokenizer, markup, *part);
  const bool spares_check = !files.check.empty() && !files.check.front().empty();
  if (has_check_file || spares_check) {
    Windows& builtin = result.builtin_check;
    builtin.length = request.length;
    pack(tokenizer, corpus.check, windows_for(request.check_tokens, request.length), builtin);
    builtin.length = std::min(builtin.length, builtin.tokens());
    builtin.ids.resize(builtin.count() * builtin.length);
  }
  const std::int64_t scored = result.scoring.tokens();
  progress.note(fmt::format(
      "{}: {} tokens for statistics, {}{} for the final check",
      has_files ? "calibration text" : "built-in corpus", result.statistics.tokens(),
      scored > 0 ? fmt::format("{} for scoring, ", scored) : "", result.check.tokens()));
  return result;
}

Windows load_eval_text(const Tokenizer& tokenizer, const fs::path& file, std::int64_t tokens,
                       std::int64_t length, Progress& progress, const std::string& column) {
  check_length(length);
  return take_eval_text(tokenizer, file, column, tokens, length, "evaluation", progress).windows;
}

}  // namespace bitwright
