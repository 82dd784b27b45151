#pragma once

#include "base/progress.h"
#include "distil/row_file.h"
#include "model/model.h"
#include "model/tokens.h"

namespace bitwright {

/// What the source predicts for some windows, over a shortlist of the vocabulary.
struct Lesson {
  Tokens tokens;
  std::vector<std::int64_t> shortlist;  ///< rising
  Tensor log_p;                         ///< [tokens, shortlist]
};

/// A student's mean KL in a lesson, and its gradient.
struct Marks {
  double kl = 0;
  Tensor at_hidden;
};

/// Runs the source over a text once, and keeps only its last hidden states and some drawn labels.
class Teacher {
 public:
  Teacher(const Model& source, const Windows& text, std::uint64_t seed, Progress& progress);

  [[nodiscard]] Lesson lesson(std::span<const std::int64_t> windows) const;

 private:
  const Model& source_;
  const Windows& text_;
  Tensor hidden_;
  Tensor draws_;
};

/// `hidden` is the student's normed last state and `rows` its head's shortlisted rows, in float32.
Marks mark(const Architecture& architecture, const Lesson& lesson, const Tensor& hidden,
           const Tensor& rows);

}  // namespace bitwright
