#pragma once

#include "distil/teacher.h"
#include "distil/tuned_model.h"
#include "model/backward.h"
#include "round/work_folder.h"

namespace bitwright {

/// Runs a tuned model forward and backward, a branch at a time, and lets it learn on the way down.
/// The embedding and the head stay as they are, since training them gained nothing.
class Student {
 public:
  /// A matrix's steps are in proportion to its `errors`. Each block's input waits in `folder`.
  Student(const Context& context, const Architecture& architecture, TunedModel& tuned,
          const WeightErrors& errors, const fs::path& folder);

  [[nodiscard]] double kl(const Lesson& lesson) const { return attempt(lesson).marks.kl; }

  /// `pace` falls from 1 to 0 over the lessons.
  void learn(const Lesson& lesson, double pace);

 private:
  struct Attempt {
    Stream last;
    Tensor hidden;
    Marks marks;
  };

  [[nodiscard]] Tensor listed_rows(Role table, Rows rows) const;
  [[nodiscard]] Attempt attempt(const Lesson& lesson) const;
  void learn_branch(const Branch& branch, BackwardPass& pass);
  void learn_norm(Role norm, const Tensor& normed, const Tensor& at_normed);

  TunedModel& tuned_;
  Model model_;
  WorkFolder work_;
  std::map<Role, double> relative_errors_;
  double typical_error_ = 0;
  double pace_ = 0;
};

}  // namespace bitwright
