#pragma once

#include "base/progress.h"
#include "base/ranks.h"
#include "pipeline/workspace/owned_files.h"
#include "pipeline/workspace/scratch.h"

namespace bitwright {

/// What becomes of the files that an earlier run wrote in OUT. No others are ever removed.
enum class Earlier : std::uint8_t { Refuse, Replace, Keep };

/// OUT, which stays as it was until all is complete. It is built in a folder beside it, then moved.
/// That folder's name follows from OUT's, so that a later run finds what a stopped one left.
class Output {
 public:
  /// Refuses at once an OUT that could not be put in place.
  Output(const fs::path& out, Earlier earlier, Ranks ranks = {});

  /// Refuses an OUT that is or holds `input`.
  void protect(const fs::path& input, std::string_view what) const;

  /// The same for a model's folder and for the files that it links to.
  void protect_model(const fs::path& folder) const;

  /// The same for each part of a GGUF source. A folder may hold those under names that stay.
  void protect_gguf(const fs::path& file);

  /// On OUT's disk and outside OUT, for this run alone.
  [[nodiscard]] const ScratchFolder& scratch() const { return *scratch_; }

  /// The folder that the leader writes into.
  [[nodiscard]] fs::path folder() const;

  [[nodiscard]] const Ranks& ranks() const { return ranks_; }
  [[nodiscard]] bool is_file() const { return is_file_; }

  /// What will become OUT: `folder()`, or the GGUF file in it.
  [[nodiscard]] fs::path staged() const;

  /// Says that an mmproj file comes with the model. Refuses at once if it could not be put in
  /// place.
  void expect_projector();

  /// Says that OUT itself will be a model in safetensors, with the side files of the folder
  /// `source`. Refuses at once if that would meet files that loaders would mix with it.
  void expect_model(const fs::path& source, bool one_file) const;

  /// Of each file in or below `folder()`.
  [[nodiscard]] FileSizes sizes() const;

  /// Removes the files that came after `sizes` was taken. False if one of those is gone or shorter.
  [[nodiscard]] bool return_to(const FileSizes& sizes) const;

  /// For writing more than once: moves what `folder()` holds to a place in the scratch folder,
  /// drops it, or brings it back from there.
  void move_to(const fs::path& place) const;
  void clear() const;
  void take_back(const fs::path& place) const;

  /// A README.md that is not an unedited card stays, with a warning.
  void commit(Progress& progress);

 private:
  void spare_sources(const FileSizes& replaced) const;
  void commit_file();
  void merge(Progress& progress);

  fs::path given_;
  bool is_file_;
  Earlier earlier_;
  Ranks ranks_;
  std::vector<fs::path> sources_;
  bool has_projector_ = false;  ///< beside a file OUT
  fs::path out_;                ///< with links resolved
  std::unique_ptr<ScratchFolder> scratch_;
};

/// For a single file, such as a plan. Refuses at once one that could not be written, or that has
/// contents without `force`.
void check_destination(const fs::path& file, bool force);

}  // namespace bitwright
