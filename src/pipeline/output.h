#pragma once

#include <map>

#include "pipeline/scratch.h"

namespace bitwright {

/// OUT, which is either complete or as it was. It is built in a folder beside it, then renamed.
/// That folder's name follows from OUT's, so that a later run finds what a stopped one left.
class Output {
 public:
  /// Refuses at once an OUT that could not be put in place, or is not empty without `force`.
  Output(const fs::path& out, bool force);

  /// Refuses an OUT that is or holds `input`, since replacing OUT would destroy it.
  void protect(const fs::path& input, std::string_view what) const;

  /// The same for a model's folder and for the files that it links to.
  void protect_model(const fs::path& folder) const;

  /// On OUT's disk and outside OUT, for this run alone.
  [[nodiscard]] const ScratchFolder& scratch() const { return *scratch_; }

  /// The folder that the leader writes into.
  [[nodiscard]] fs::path folder() const;

  [[nodiscard]] bool is_file() const { return is_file_; }

  /// What will become OUT: `folder()`, or the GGUF file in it.
  [[nodiscard]] fs::path staged() const;

  /// Says that an mmproj file comes with the model. Refuses at once if it could not be put in
  /// place.
  void expect_projector();

  /// The size of each file in `folder()`, by name.
  using Sizes = std::map<std::string, std::uintmax_t>;
  [[nodiscard]] Sizes sizes() const;

  /// Removes the files that came after `sizes` was taken. False if one of those is gone or shorter.
  [[nodiscard]] bool return_to(const Sizes& sizes) const;

  /// For writing more than once: moves what `folder()` holds to a place in the scratch folder,
  /// drops it, or brings it back from there.
  void move_to(const fs::path& place) const;
  void clear() const;
  void take_back(const fs::path& place) const;

  void commit();

 private:
  fs::path given_;
  bool is_file_;
  bool force_;
  bool has_projector_ = false;  ///< beside a file OUT
  fs::path out_;                ///< with links resolved
  std::unique_ptr<ScratchFolder> scratch_;
};

/// For a single file, such as a plan. Refuses at once one that could not be written, or that has
/// contents without `force`.
void check_destination(const fs::path& file, bool force);

}  // namespace bitwright
