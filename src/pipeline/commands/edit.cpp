// The command that changes a finished model without rounding it again.
#include <algorithm>

#include "base/json.h"
#include "pipeline/journal.h"
#include "pipeline/run/provenance.h"
#include "pipeline/workspace/output.h"
#include "pipeline/workspace/stored_ladder.h"
#include "report/card.h"
#include "report/views.h"
#include "target/chat_template.h"
#include "target/stored_model.h"

namespace bitwright {
namespace {

/// Writes what changes of one model into `to`, and gives the bytes that its weight files gain.
std::int64_t stage_model(const fs::path& model, const fs::path& to, const std::string& text) {
  fs::create_directories(to);
  const std::optional<fs::path> gguf = find_gguf(model);
  if (!gguf) {
    put_chat_template(model, to, text);
    return 0;
  }
  if (!starts_gguf_model(*gguf))
    refuse("{} is a tower or a later part; name the model, or its first part", gguf->string());
  const fs::path copy = to / gguf->filename();
  copy_with_chat_template(*gguf, copy, text);
  return static_cast<std::int64_t>(fs::file_size(copy)) -
         static_cast<std::int64_t>(fs::file_size(*gguf));
}

void note_template(Record& record, const fs::path& file) {
  record.settings.chat_template = last_name(file);
  if (!record.origin) return;
  std::vector<std::string>& command = record.origin->command;
  auto option = std::ranges::find(command, "--chat-template");
  if (command.end() - option >= 2) command.erase(option, option + 2);
  command.insert(std::ranges::find(command, "--add"), {"--chat-template", last_name(file)});
}

void stage_size(Record& record, const fs::path& model, const fs::path& to,
                const EditOptions& options, const std::string& text) {
  const std::int64_t gained = stage_model(model, to, text);
  record.bytes += gained;
  record.costs.overhead_bytes += gained;
  note_template(record, options.chat_template);
}

/// Every model that the record or index in a folder speaks of, with the records and the cards.
void stage_folder(const Output& output, const EditOptions& options, const std::string& text) {
  std::vector<Record> records;
  std::vector<std::string> index;
  for (auto& [record_file, record] : sizes_in(options.out)) {
    const fs::path within = fs::path(record_file).parent_path();
    stage_size(record, options.out / record.file.value_or(""), output.folder() / within, options,
               text);
    records.push_back(record);
    index.push_back(record_file);
    if (!within.empty()) {
      record.file.reset();
      write_text(output.folder() / within / kCardName, model_card({&record, 1}));
    }
    write_record(output.folder() / record_file, record);
  }
  if (const fs::path top = record_path(output.folder()); !fs::exists(top))
    write_ladder_index(top, index);
  write_text(output.folder() / kCardName, model_card(records));
}

void stage(const Output& output, const EditOptions& options, const std::string& text) {
  if (!fs::exists(record_path(options.out))) {
    stage_model(options.out, output.folder(), text);
  } else if (output.is_file()) {
    Record record = read_record(record_path(options.out));
    stage_size(record, options.out, output.folder(), options, text);
    write_record(record_path(output.staged()), record);
  } else {
    stage_folder(output, options, text);
  }
}

void check_editable(const fs::path& out) {
  if (!fs::exists(out)) refuse("{} does not exist", out.string());
  if (!fs::is_directory(out) && find_gguf(out) && fs::is_symlink(out))
    refuse("{} is a link, and others may use what it leads to; edit a copy", out.string());
  const fs::path own = fs::canonical(out);
  const fs::path folder = own.parent_path();
  const FileSizes listed = owned_files(record_path(folder), folder);
  if (listed.contains(own.filename()) || listed.contains(record_path(own.filename())))
    refuse("{} is listed in the bitwright.json beside it; edit the folder {}", out.string(),
           folder.string());
}

}  // namespace

Outcome edit(const EditOptions& options, const Listener& listener) {
  return run_command(listener, {}, [&](Journal& journal) {
    if (options.chat_template.empty()) refuse("give --chat-template FILE");
    const std::string text = read_chat_template(options.chat_template);
    check_editable(options.out);
    Output output(options.out, Earlier::Keep);
    output.clear();
    stage(output, options, text);
    output.commit(journal);
    output.scratch().set_kept(false);
    const Json json{{"chat_template", last_name(options.chat_template)}};
    return View{.text = fmt::format("replaced the chat template of {}\n", options.out.string()),
                .json = json.dump(2) + "\n"};
  });
}

}  // namespace bitwright
