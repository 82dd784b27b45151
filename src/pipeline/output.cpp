#include "pipeline/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "base/error.h"
#include "base/ranks.h"
#include "report/record.h"
#include "target/target.h"

namespace bitwright {
namespace {

fs::path resolve(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  if (error) refuse("cannot use {}: {}", path.string(), error.message());
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

/// By identity and not by name, since some file systems ignore letter case.
bool holds(const fs::path& outer, const fs::path& inner) {
  std::error_code absent;
  for (fs::path step = resolve(inner);; step = step.parent_path()) {
    if (fs::equivalent(outer, step, absent)) return true;
    if (step == step.parent_path()) return false;
  }
}

bool is_mount_point(const fs::path& path) {
  struct stat own{};
  struct stat parent{};
  return stat(path.c_str(), &own) == 0 && stat(path.parent_path().c_str(), &parent) == 0 &&
         own.st_dev != parent.st_dev;
}

void check_replaceable(const fs::path& out, const fs::path& given, bool is_file, bool force) {
  const std::string name = given.string();
  if (!fs::exists(fs::symlink_status(out))) return;
  if (fs::is_symlink(out)) refuse("{} is a link to nothing; remove it or choose another OUT", name);
  if (is_file ? !fs::is_regular_file(out) : !fs::is_directory(out)) {
    refuse("{} exists and is not a {}; choose another OUT", name, is_file ? "file" : "folder");
  }
  if (!is_file && is_mount_point(out)) {
    refuse("{} is a mount point, which cannot be replaced; name a new folder inside it", name);
  }
  if (holds(out, fs::current_path())) {
    refuse("{} is or holds the current folder, which would be replaced; name a new folder", name);
  }
  if (!force && !fs::is_empty(out)) {
    refuse("{} is not empty; choose another OUT, or replace it with --force", name);
  }
}

fs::path checked(const fs::path& given, bool is_file, bool force) {
  if (given.empty()) refuse("name the output with -o OUT");
  fs::path out = resolve(given);
  check_replaceable(out, given, is_file, force);
  if (is_file && fs::is_directory(record_path(given))) {
    refuse("{} is a folder, but the record goes there", record_path(given).string());
  }
  return out;
}

std::unique_ptr<ScratchFolder> claim_beside(const fs::path& out) {
  const auto folder_in = [&](const fs::path& ancestor) {
    const std::size_t name = std::hash<std::string>()(out.lexically_relative(ancestor).string());
    return ancestor / fmt::format(".bitwright-{:016x}", name);
  };
  fs::path ancestor = out.parent_path();
  while (!fs::exists(fs::symlink_status(ancestor))) ancestor = ancestor.parent_path();
  fs::path path = folder_in(ancestor);
  // An earlier run may have begun before the nearer ancestors were made.
  while (ancestor.has_relative_path()) {
    ancestor = ancestor.parent_path();
    if (std::error_code hidden; fs::exists(folder_in(ancestor), hidden)) path = folder_in(ancestor);
  }
  auto folder = is_leader() ? ScratchFolder::claim(path) : ScratchFolder::follow(path);
  if (!folder)
    refuse("another run is writing {}; wait for it, or choose another OUT", out.string());
  return folder;
}

}  // namespace

Output::Output(const fs::path& out, bool force)
    : given_(out),
      is_file_(names_gguf_file(out)),
      force_(force),
      out_(checked(out, is_file_, force)),
      scratch_(claim_beside(out_)) {
  fs::create_directory(folder());
}

fs::path Output::folder() const {
  return (is_leader() ? scratch_->path() : scratch_->path().parent_path()) / "new";
}

void Output::protect(const fs::path& input, std::string_view what) const {
  if (input.empty()) return;
  const fs::path within = resolve(input).lexically_relative(out_);  // neither need exist yet
  if (!holds(out_, input) && *within.begin() == "..") return;
  refuse("{} is or holds {}, which would be replaced; choose another OUT", given_.string(), what);
}

void Output::protect_model(const fs::path& folder) const {
  protect(folder, "the source");
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_symlink() && entry.is_regular_file())
      protect(entry.path(), "a file of the source");
  }
}

fs::path Output::staged() const { return is_file_ ? folder() / given_.filename() : folder(); }

void Output::expect_projector() {
  has_projector_ = is_file_;
  const fs::path name = projector_path(given_);
  if (is_file_) check_replaceable(out_.parent_path() / name.filename(), name, true, force_);
}

Output::Sizes Output::sizes() const {
  Sizes found;
  if (!is_leader()) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder())) {
    if (entry.is_regular_file()) found[entry.path().filename()] = entry.file_size();
  }
  return found;
}

bool Output::return_to(const Sizes& sizes) const {
  const Sizes now = this->sizes();
  for (const auto& [name, size] : now) {
    if (!sizes.contains(name)) fs::remove(folder() / name);
  }
  return true_on_every_rank(std::ranges::all_of(sizes, [&](const auto& file) {
    return now.contains(file.first) && now.at(file.first) >= file.second;
  }));
}

void Output::move_to(const fs::path& place) const {
  if (!is_leader()) return;
  const auto lock = hold_scratch_folders();
  fs::remove_all(place);
  fs::rename(folder(), place);
  fs::create_directory(folder());
}

void Output::clear() const {
  if (!is_leader()) return;
  const auto lock = hold_scratch_folders();
  fs::remove_all(folder());
  fs::create_directory(folder());
}

void Output::take_back(const fs::path& place) const {
  if (!is_leader()) return;
  const auto lock = hold_scratch_folders();
  fs::rename(place, folder());
}

void Output::commit() {
  const auto lock = hold_scratch_folders();
  check_replaceable(out_, given_, is_file_, force_);
  fs::create_directories(out_.parent_path());
  if (is_file_) {
    // Copied, since a link may have led the model to another disk; and first, since that can fail.
    write_text(record_path(given_), read_text(record_path(staged())));
    if (has_projector_)
      fs::rename(projector_path(staged()), out_.parent_path() / projector_path(given_).filename());
    fs::rename(staged(), out_);
    return;
  }
  const fs::path old = scratch_->path() / "old";
  fs::remove_all(old);
  if (fs::exists(out_)) fs::rename(out_, old);
  try {
    fs::rename(staged(), out_);
  } catch (const fs::filesystem_error&) {
    if (fs::exists(old)) fs::rename(old, out_);
    throw;
  }
}

void check_destination(const fs::path& file, bool force) {
  const fs::path folder = fs::absolute(file).parent_path();
  if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0) {
    refuse("cannot write {}: its folder is missing or read-only", file.string());
  }
  if (!fs::exists(file)) return;
  if (!fs::is_regular_file(file)) refuse("{} is not a plain file; name one", file.string());
  if (!force && !fs::is_empty(file)) {
    refuse("{} exists; choose another name, or replace it with --force", file.string());
  }
}

}  // namespace bitwright
