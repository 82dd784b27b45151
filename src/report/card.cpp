#include "report/card.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/random.h"
#include "base/utf8.h"
#include "report/sizes.h"

namespace bitwright {
namespace {

constexpr std::string_view kSealStart =
    "<!-- bitwright replaces this card only while it is unedited: ";

/// Text that Markdown shows as it is. An underscore within a word means nothing there.
std::string plain(const std::string& text) {
  constexpr std::string_view kMarkup = "\\`*_[]<>&|#~$";
  const auto in_word = [&](std::size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  std::string safe;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool inert = text[at] == '_' && in_word(at - 1) && in_word(at + 1);
    if (!inert && kMarkup.find(text[at]) != std::string_view::npos) safe += '\\';
    safe += text[at];
  }
  return printable(safe);
}

/// A size that was added later may bring names that the first ones lacked, or others.
Origin shared_origin(std::span<const Record> records) {
  Origin shared = records.front().origin.value_or(Origin{});
  for (const Record& record : records) {
    if (!record.origin) continue;
    const bool added = std::ranges::count(record.origin->command, "--add") > 0;
    for (const auto name :
         {&Origin::repository, &Origin::name, &Origin::published_at, &Origin::quantized_by}) {
      if ((*record.origin).*name && (added || !(shared.*name)))
        shared.*name = (*record.origin).*name;
    }
  }
  return shared;
}

// Every value is quoted, since YAML would read "no", which is Norwegian, as false.
std::string front_matter(const Record& record, const Origin& origin) {
  const std::string& format = record.costs.format;
  YAML::Emitter yaml;
  const auto add = [&](const std::string& key, const std::string& value) {
    yaml << key << YAML::DoubleQuoted << value;
  };
  const auto add_list = [&](const std::string& key, const std::vector<std::string>& values) {
    yaml << key << YAML::BeginSeq;
    for (const std::string& value : values) yaml << YAML::DoubleQuoted << value;
    yaml << YAML::EndSeq;
  };
  yaml << YAML::BeginMap;
  if (origin.repository) add("base_model", *origin.repository);
  add("base_model_relation", "quantized");
  if (origin.quantized_by) add("quantized_by", *origin.quantized_by);
  for (const auto& [key, values] : origin.fields) {
    if (key == "base_model" || key == "tags") continue;  // they are the source's own
    if (key == "pipeline_tag" && record.stripping) {
      add(key, "text-generation");
    } else if (values.size() == 1) {
      add(key, values.front());
    } else {
      add_list(key, values);
    }
  }
  add("library_name", format == "compressed-tensors" ? "transformers" : format);
  add_list("tags", {format, "quantized", "bitwright"});
  yaml << YAML::EndMap;
  return fmt::format("---\n{}\n---\n", yaml.c_str());
}

std::string markdown_table(const TextRows& rows) {
  std::string text;
  for (const auto& row : rows) {
    text += fmt::format("| {} |\n", fmt::join(row | std::views::transform(plain), " | "));
    if (&row == &rows.front())
      text += fmt::format("|{}\n", fmt::join(std::vector<std::string>(row.size(), "---|"), ""));
  }
  return text;
}

std::string introduction(std::span<const Record> records) {
  const Record& record = records.front();
  const Origin origin = shared_origin(records);
  const std::string source = origin.repository
                                 ? fmt::format("[{}](https://huggingface.co/{})",
                                               plain(*origin.repository), plain(*origin.repository))
                                 : "the model " + plain(record.costs.model);
  return fmt::format(
      "# {} in {}\n\nThis is {}, quantized{} {} bitwright {}. {}The source's licence applies.\n",
      plain(origin.name.value_or(record.costs.model)), plain(format_title(record)), source,
      records.size() > 1 ? fmt::format(" to {} sizes", records.size()) : "",
      origin.quantized_by ? "by " + plain(*origin.quantized_by) + " with" : "by",
      plain(record.program),
      record.stripping ? "It reads only text, since its vision tower is left out. " : "");
}

std::string running_gguf(std::span<const Record> records, const Record& example) {
  const std::string file = example.file.value_or("FILE.gguf");
  // Where sizes share a preset's name, only a file's name tells them apart.
  const bool tagged = example.preset && file.find("-" + *example.preset) != std::string::npos &&
                      std::ranges::count(records, example.preset, &Record::preset) == 1;
  const std::optional<std::string> repository = shared_origin(records).published_at;
  const std::string address = shell_word(fmt::format(
      "{}:{}", repository.value_or("OWNER/REPOSITORY"), tagged ? *example.preset : file));
  std::string text = "```\n";
  if (!repository) {
    text += fmt::format("llama-cli -m {}\n", shell_word(file));
  } else if (tagged) {
    text += fmt::format("llama-cli -hf {}\n", address);
  } else {
    text += fmt::format("llama-cli -hf {} -hff {}\n", shell_word(*repository), shell_word(file));
  }
  // Ollama cannot fetch a file in parts, and its llama.cpp may be too old for some.
  if (file.find("-00001-of-") == std::string::npos && example.rotated_matrices() == 0 &&
      !has_new_type(example))
    text += fmt::format("ollama run hf.co/{}\n", address);
  text += "```\n\n";
  if (example.oldest_runtime)
    text += fmt::format("The oldest runtime known to load it is {}.\n\n",
                        plain(*example.oldest_runtime));
  if (const std::optional<std::int64_t> tower = example.costs.vision_bytes) {
    text += fmt::format(
        "For pictures, add `--mmproj` with the mmproj file. Each size above includes its {}.\n\n",
        short_bytes(*tower));
  }
  return text +
         "A tag such as Q4_K_M in a file's name is that of llama.cpp's preset of about the same "
         "size. The types within are then bitwright's own choice.\n";
}

std::string running(std::span<const Record> records) {
  const Record& example = records[records.size() / 2];
  if (example.is_gguf()) return running_gguf(records, example);
  const std::optional<std::string> repository = shared_origin(records).published_at;
  const std::string folder =
      shell_word(example.file ? "./" + *example.file : repository.value_or("."));
  const bool sees = example.costs.vision_bytes.has_value();
  const std::string runtime = example.settings.runtime.value_or(sees ? "mlx-vlm" : "");
  std::string command;
  if (example.costs.format == "mlx") {
    command = fmt::format("mlx_{}.generate --model {} --prompt 'Hello'",
                          runtime == "mlx-vlm" ? "vlm" : "lm", folder);
  } else if (runtime == "transformers") {
    command = fmt::format(
        "python -c 'import sys, transformers; print(transformers.pipeline(\"text-generation\", "
        "sys.argv[1])(\"Hello\"))' {}",
        folder);
  } else {
    command = "vllm serve " + folder;
    if (const std::optional<int> ranks = example.settings.tensor_parallel)
      command += fmt::format(" --tensor-parallel-size {}", *ranks);
  }
  if (repository && example.file) {
    command.insert(0, fmt::format("hf download {} --include {} --local-dir .\n",
                                  shell_word(*repository), shell_word(*example.file + "/*")));
  }
  return fmt::format("{}{}```\n{}\n```\n", example.file ? "Each folder is a whole model.\n\n" : "",
                     repository ? "" : "In a download of this repository:\n\n", command);
}

/// The table, and all that someone who picks from it must know.
std::string choosing(std::span<const Record> records) {
  const Record& record = records.back();
  std::string text = markdown_table(download_rows(records));
  const auto known =
      std::ranges::find_if(records, [](const Record& size) { return size.cache_need.has_value(); });
  if (known != records.end()) {
    text += fmt::format(
        "\nThe memory is that of the weights and a KV cache of {} tokens. A runtime needs some "
        "more "
        "for its own buffers.\n",
        known->cache_need->tokens);
  }
  if (record.speed) {
    text += fmt::format(
        "\nSpeeds are estimates for llama.cpp on {}, as shares of the named preset's.\n",
        plain(record.speed->machine));
  }
  const Origin origin = shared_origin(records);
  const std::string model = origin.repository.value_or("./" + record.costs.model);
  for (const std::string& caution :
       cautions_of(records, model, records.size() > 1 ? "." : record.file.value_or(".")))
    text += fmt::format("\nNote on {}\n", plain(caution));
  return text;
}

std::string commands(std::span<const Record> records) {
  std::vector<std::string> lines;
  for (const Record& record : records) {
    if (!record.origin) continue;
    const std::string line =
        fmt::to_string(fmt::join(record.origin->command | std::views::transform(shell_word), " "));
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  // A size is added to a ladder that is already there.
  std::ranges::stable_sort(lines, {},
                           [](const std::string& line) { return line.ends_with(" --add"); });
  return fmt::to_string(fmt::join(lines, "\n"));
}

/// A last line that vouches for all before it. Git may have changed the ends of the lines.
std::string seal_of(std::string_view card) {
  std::uint64_t hash = 0;
  for (const unsigned char byte : card) {
    if (byte != '\r') hash = keyed_bits({hash, byte});
  }
  return fmt::format("{}{:016x} -->\n", kSealStart, hash);
}

}  // namespace

std::string model_card(std::span<const Record> records) {
  const Record& record = records.front();
  std::string card =
      fmt::format("{}\n{}\n{}\n## Running it\n\n{}", front_matter(record, shared_origin(records)),
                  introduction(records), choosing(records), running(records));
  const Record& calibrated = *std::ranges::max_element(
      records, {}, [](const Record& size) { return size.tokens.statistics + size.tokens.scoring; });
  card += fmt::format("\n## Calibration\n\n{}\n", plain(calibration_text(calibrated)));
  if (const std::string kinds = kl_by_kind_text(record); !kinds.empty())
    card +=
        fmt::format("\nThe KL of {} by kind of text: {}.\n", plain(record.name()), plain(kinds));
  if (std::ranges::all_of(records, [](const Record& size) { return size.settings.keep_basis; }))
    card += "\n## Adapters\n\nAdapters trained on the source still fit, since its basis is kept.\n";
  if (const std::vector<std::string> warnings = warnings_of(records); !warnings.empty()) {
    card += "\n## Notes\n\n";
    for (const std::string& warning : warnings)
      card += fmt::format("- Warning: {}\n", plain(warning));
  }
  if (const std::string lines = commands(records); !lines.empty())
    card += fmt::format("\n## Making it again\n\n```\n{}\n```\n", lines);
  card = as_utf8(card) + "\n";
  return card + seal_of(card);
}

bool is_unedited_card(const fs::path& file) {
  if (!fs::is_regular_file(file)) return false;
  std::string text = read_text(file);
  std::erase(text, '\r');
  const std::size_t at = text.rfind(kSealStart);
  return at != std::string::npos &&
         text.substr(at) == seal_of(std::string_view(text).substr(0, at));
}

}  // namespace bitwright
