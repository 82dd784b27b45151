#include "report/card.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>
#include <ranges>

#include "report/sizes.h"

namespace bitwright {
namespace {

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

std::string shell_word(const std::string& word) {
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("@%+=:,./_-").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_safe)) return word;
  std::string quoted = "'";
  for (const char c : printable(word)) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

// Every value is quoted, since YAML would read "no", which is Norwegian, as false.
std::string front_matter(const Record& record) {
  const Origin origin = record.origin.value_or(Origin{});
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
  for (const auto& [key, values] : origin.fields) {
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
  const Origin origin = record.origin.value_or(Origin{});
  const std::string source = origin.repository
                                 ? fmt::format("[{}](https://huggingface.co/{})",
                                               plain(*origin.repository), plain(*origin.repository))
                                 : "the model " + plain(record.costs.model);
  return fmt::format(
      "# {} in {}\n\nThis is {}, quantized{} by bitwright {}. {}The source's licence applies.\n",
      plain(record.costs.model), plain(format_title(record)), source,
      records.size() > 1 ? fmt::format(" to {} sizes", records.size()) : "", plain(record.program),
      record.stripping ? "It reads only text, since its vision tower is left out. " : "");
}

std::string running_gguf(std::span<const Record> records, const Record& example) {
  const std::string file = example.file.value_or("FILE.gguf");
  // Where sizes share a preset's name, only a file's name tells them apart.
  const bool unique = std::ranges::count(records, example.preset, &Record::preset) == 1;
  const std::string tag = unique ? example.preset.value_or(file) : file;
  std::string text = fmt::format("```\nllama-cli -m {}\n", shell_word(file));
  if (file.find("-00001-of-") == std::string::npos)  // Ollama cannot fetch a file in parts
    text += fmt::format("ollama run hf.co/OWNER/REPOSITORY:{}\n", shell_word(tag));
  text += "```\n\n";
  if (const std::optional<std::int64_t> tower = example.costs.vision_bytes) {
    text += fmt::format(
        "For pictures, add `--mmproj` with the mmproj file. Each size above includes its {}.\n\n",
        short_bytes(*tower));
  }
  return text +
         "The tag in a file's name is that of llama.cpp's preset of about the same size. The types "
         "within are bitwright's own choice.\n";
}

std::string running(std::span<const Record> records) {
  const Record& example = records[records.size() / 2];
  if (example.costs.format == "gguf") return running_gguf(records, example);
  const std::string folder = shell_word(example.file ? "./" + *example.file : ".");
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
  return fmt::format("{}In a download of this repository:\n\n```\n{}\n```\n",
                     records.size() > 1 ? "Each folder is a whole model. " : "", command);
}

}  // namespace

std::string model_card(std::span<const Record> records) {
  const Record& record = records.front();
  std::string card =
      fmt::format("{}\n{}\n{}\n## Running it\n\n{}", front_matter(record), introduction(records),
                  markdown_table(size_rows(records)), running(records));
  card +=
      fmt::format("\n## Calibration\n\n{}\n\n## Adapters\n\n{}\n", plain(calibration_text(record)),
                  record.settings.keep_basis
                      ? "Adapters trained on the source still fit, since its basis is kept."
                      : "Adapters trained on the source do not fit, since scales were moved "
                        "between layers. `--keep-basis` makes a model that they fit.");
  if (const std::vector<std::string> warnings = warnings_of(records); !warnings.empty()) {
    card += "\n## Notes\n\n";
    for (const std::string& warning : warnings)
      card += fmt::format("- Warning: {}\n", plain(warning));
  }
  if (record.origin) {
    card += fmt::format("\n## Making it again\n\n```\n{}\n```\n",
                        fmt::join(record.origin->command | std::views::transform(shell_word), " "));
  }
  return card;
}

}  // namespace bitwright
