#include "pipeline/workspace/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "checkpoint/hub/repository.h"
#include "checkpoint/safetensors.h"
#include "pipeline/workspace/merge.h"
#include "report/card.h"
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

void check_replaceable(const fs::path& out, const fs::path& given, bool is_file, Earlier earlier) {
  const std::string name = given.string();
  if (!fs::exists(fs::symlink_status(out))) return;
  if (fs::is_symlink(out)) refuse("{} is a link to nothing; remove it or choose another OUT", name);
  if (is_file ? !fs::is_regular_file(out) : !fs::is_directory(out)) {
    refuse("{} exists and is not a {}; choose another OUT", name, is_file ? "file" : "folder");
  }
  if (!is_file && is_mount_point(out)) {
    refuse("{} is a mount point, and files are built beside OUT; name a folder inside it", name);
  }
  if (earlier != Earlier::Refuse || fs::is_empty(out)) return;
  if (is_file) refuse("{} exists; choose another OUT, or replace it with --force", name);
  refuse(
      "{} is not empty; choose another OUT, add a size to a ladder with --add, or give --force, "
      "which replaces bitwright's own files there and those of the same names",
      name);
}

fs::path named(const fs::path& given) {
  if (given.empty()) refuse("name the output with -o OUT");
  return resolve(given);
}

std::unique_ptr<ScratchFolder> claim_beside(const fs::path& out, const Ranks& ranks) {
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
  auto folder =
      ranks.leads() ? ScratchFolder::claim(path) : ScratchFolder::follow(path, ranks.own.index);
  if (!folder)
    refuse("another run is writing {}; wait for it, or choose another OUT", out.string());
  return folder;
}

}  // namespace

Output::Output(const fs::path& out, Earlier earlier, Ranks ranks)
    : given_(out),
      is_file_(names_gguf_file(out)),
      earlier_(earlier),
      ranks_(std::move(ranks)),
      out_(named(out)),
      scratch_(claim_beside(out_, ranks_)) {
  if (ranks_.leads() && finish_merge(scratch_->path(), folder(), out_)) {
    scratch_->set_kept(false);
    clear();
  }
  check_replaceable(out_, given_, is_file_, earlier_);
  if (is_file_)
    check_replaceable(resolve(record_path(given_)), record_path(given_), true, earlier_);
  fs::create_directory(folder());
}

fs::path Output::folder() const {
  return (ranks_.leads() ? scratch_->path() : scratch_->path().parent_path()) / "new";
}

void Output::protect(const fs::path& input, std::string_view what) const {
  if (input.empty()) return;
  const fs::path within = resolve(input).lexically_relative(out_);  // neither need exist yet
  if (!holds(out_, input) && *within.begin() == "..") return;
  refuse("{} is or holds {}; choose another OUT", given_.string(), what);
}

void Output::protect_model(const fs::path& folder) const {
  protect(folder, "the source");
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_symlink() && entry.is_regular_file())
      protect(entry.path(), "a file of the source");
  }
}

void Output::protect_gguf(const fs::path& file) {
  const FileSizes owned = is_file_ ? FileSizes() : owned_files(record_path(out_), out_);
  for (const std::string& part : gguf_parts(file)) {
    if (is_file_) protect(part, "the source");
    sources_.emplace_back(part);
  }
  if (earlier_ != Earlier::Keep) spare_sources(owned);
}

void Output::spare_sources(const FileSizes& replaced) const {
  for (const auto& [name, size] : replaced) {
    for (const fs::path& source : sources_) {
      if (std::error_code absent; fs::equivalent(out_ / name, source, absent))
        refuse("{} is the source, and would be replaced; choose another OUT", source.string());
    }
  }
}

fs::path Output::staged() const { return is_file_ ? folder() / given_.filename() : folder(); }

void Output::expect_projector() {
  has_projector_ = is_file_;
  const fs::path name = projector_path(given_);
  if (is_file_) check_replaceable(out_.parent_path() / name.filename(), name, true, earlier_);
}

void Output::expect_model(const fs::path& source, bool one_file) const {
  const FileSizes owned = owned_files(record_path(out_), out_);
  check_company(out_, [&](const std::string& name) {
    if (owned.contains(name)) return true;
    if (name.ends_with(".safetensors") || name == kShardIndex)
      return one_file && name == kSingleShard;
    return name != "adapter_config.json" &&
           (fs::exists(source / name) || name == "tokenizer.json" ||
            (name == "chat_template.jinja" && fs::exists(source / "chat_template.json")));
  });
}

FileSizes Output::sizes() const {
  FileSizes found;
  if (!ranks_.leads()) return found;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder())) {
    if (entry.is_regular_file())
      found[entry.path().lexically_relative(folder())] = entry.file_size();
  }
  return found;
}

bool Output::return_to(const FileSizes& sizes) const {
  const FileSizes now = this->sizes();
  for (const auto& [name, size] : now) {
    if (!sizes.contains(name)) fs::remove(folder() / name);
  }
  return ranks_.all(std::ranges::all_of(sizes, [&](const auto& file) {
    return now.contains(file.first) && now.at(file.first) >= file.second;
  }));
}

void Output::move_to(const fs::path& place) const {
  if (!ranks_.leads()) return;
  const auto lock = hold_scratch_folders();
  fs::remove_all(place);
  fs::rename(folder(), place);
  fs::create_directory(folder());
}

void Output::clear() const {
  if (!ranks_.leads()) return;
  const auto lock = hold_scratch_folders();
  fs::remove_all(folder());
  fs::create_directory(folder());
}

void Output::take_back(const fs::path& place) const {
  if (!ranks_.leads()) return;
  const auto lock = hold_scratch_folders();
  fs::rename(place, folder());
}

void Output::commit(Progress& progress) {
  check_replaceable(out_, given_, is_file_, earlier_);
  fs::create_directories(out_.parent_path());
  if (is_file_) return commit_file();
  if (fs::exists(out_)) return merge(progress);
  FileSizes files = files_under(folder());
  files.erase(record_path(""));
  list_files_in(record_path(folder()), files);
  const auto lock = hold_scratch_folders();
  fs::rename(folder(), out_);
}

void Output::commit_file() {
  const fs::path beside = out_.parent_path();
  const fs::path record = record_path(staged());
  const std::string projector = projector_path(given_).filename();
  check_replaceable(resolve(record_path(given_)), record_path(given_), true, earlier_);
  const FileSizes owned = owned_files(record_path(given_), beside);
  FileSizes files = files_under(folder());
  files.erase(record.filename());
  if (earlier_ == Earlier::Keep) files.insert(owned.begin(), owned.end());
  const auto lock = hold_scratch_folders();
  if (fs::exists(record)) {
    list_files_in(record, files);
    // Copied, since a link may have led the model to another disk; and first, since that can fail.
    write_text(record_path(given_), read_text(record));
  }
  if (has_projector_) fs::rename(projector_path(staged()), beside / projector);
  fs::rename(staged(), out_);
  if (owned.contains(projector) && !files.contains(projector)) fs::remove(beside / projector);
}

void Output::merge(Progress& progress) {
  const std::string record = record_path("");
  FileSizes files = files_under(folder());
  files.erase(record);
  std::erase_if(files, [&](const auto& file) {
    const fs::path old = out_ / file.first;
    if (old.filename() != kCardName || !fs::exists(fs::symlink_status(old)) ||
        is_unedited_card(old))
      return false;
    progress.warn(fmt::format(
        "kept {}, which may be your own work; `bitwright report {} --as card` prints the new card",
        (given_ / file.first).string(), (given_ / file.first).parent_path().string()));
    return fs::remove(folder() / file.first);
  });
  FileSizes stale = owned_files(out_ / record, out_);
  if (earlier_ == Earlier::Keep) {
    files.merge(stale);
    stale.clear();
  }
  std::erase_if(stale, [&](const auto& old) {
    return std::ranges::any_of(files, [&](const auto& file) {
      std::error_code absent;  // by identity, as in `holds`
      return fs::equivalent(out_ / old.first, out_ / file.first, absent);
    });
  });
  spare_sources(files_under(folder()));
  check_merge(folder(), out_, stale);
  if (fs::exists(folder() / record)) list_files_in(folder() / record, files);
  scratch_->set_kept(true);
  const auto lock = hold_scratch_folders();
  begin_merge(scratch_->path(), stale);
  finish_merge(scratch_->path(), folder(), out_);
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
