#include "target/gguf/general.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"

namespace bitwright::gguf {
namespace {

using Renamed = std::pair<const char*, const char*>;

std::string hub_url(const std::string& repository) {
  return "https://huggingface.co/" + repository;
}

std::vector<std::string> field(const Credits& credits, const char* key) {
  const auto found = credits.card.find(key);
  return found == credits.card.end() ? std::vector<std::string>() : found->second;
}

void append_new(std::vector<std::string>& all, const std::vector<std::string>& more) {
  for (const std::string& text : more) {
    if (!text.empty() && std::ranges::count(all, text) == 0) all.push_back(text);
  }
}

/// "135M", "8.0B".
std::string size_label(std::int64_t parameters) {
  auto count = static_cast<double>(parameters) / 1e3;
  std::string_view units = "KMBT";
  while (count >= 1e3 && units.size() > 1) {
    count /= 1e3;
    units.remove_prefix(1);
  }
  return fmt::format("{:.{}f}{}", count, count < 9.5 ? 1 : 0, units.front());
}

/// The source comes first, and then what its own card names.
void add_base_models(Metadata& metadata, const Credits& credits) {
  std::vector<std::string> bases;
  append_new(bases, {credits.source});
  append_new(bases, field(credits, "base_model"));
  if (bases.empty()) return;
  metadata.add_count("general.base_model.count", std::ssize(bases));
  for (std::size_t i = 0; i < bases.size(); ++i) {
    const auto key = [&](const char* part) {
      return fmt::format("general.base_model.{}.{}", i, part);
    };
    const std::size_t slash = bases[i].find('/');
    metadata.add_text(key("name"), bases[i].substr(slash + 1));
    metadata.add_text(key("organization"), bases[i].substr(0, slash));
    metadata.add_text(key("repo_url"), hub_url(bases[i]));
  }
}

void add_credits(Metadata& metadata, const Credits& credits) {
  if (!credits.quantized_by.empty())
    metadata.add_text("general.quantized_by", credits.quantized_by);
  if (!credits.repository.empty())
    metadata.add_text("general.repo_url", hub_url(credits.repository));
  for (const auto& [key, name] : {Renamed{"license", "general.license"},
                                  {"license_name", "general.license.name"},
                                  {"license_link", "general.license.link"}}) {
    if (const auto values = field(credits, key); !values.empty())
      metadata.add_text(name, fmt::to_string(fmt::join(values, ",")));
  }
  add_base_models(metadata, credits);
  std::vector<std::string> tags = field(credits, "tags");
  append_new(tags, field(credits, "pipeline_tag"));
  if (!tags.empty()) metadata.add_list("general.tags", tags);
  if (const auto languages = field(credits, "language"); !languages.empty())
    metadata.add_list("general.languages", languages);
}

// As in transformers, config.json speaks only where there is no generation_config.json.
void add_sampling(Metadata& metadata, const Source& source) {
  const fs::path file = source.folder() / "generation_config.json";
  const Json settings = fs::exists(file) ? read_json(file) : source.config();
  const auto number = [&](const char* key) -> std::optional<double> {
    const auto found = settings.find(key);
    if (found == settings.end() || !found->is_number() || !std::isfinite(found->get<double>()))
      return std::nullopt;
    return found->get<double>();
  };
  if (const std::optional<double> top_k = number("top_k"))
    metadata.add_integer("general.sampling.top_k", static_cast<int>(std::clamp(*top_k, 0.0, 1e9)));
  for (const auto& [key, name] : {Renamed{"temperature", "general.sampling.temp"},
                                  {"top_p", "general.sampling.top_p"},
                                  {"min_p", "general.sampling.min_p"},
                                  {"repetition_penalty", "general.sampling.penalty_repeat"}}) {
    if (const std::optional<double> value = number(key)) metadata.add_real(name, *value);
  }
  std::vector<std::int32_t> suppressed;
  for (const Json& id : settings.value("suppress_tokens", Json())) {
    if (id.is_number_unsigned() && id < source.architecture().vocabulary) suppressed.push_back(id);
  }
  if (!suppressed.empty()) metadata.add_list("tokenizer.ggml.suppress_tokens", suppressed);
}

}  // namespace

void add_general(Metadata& metadata, const Source& source, const TargetOptions& options) {
  metadata.add_text("general.size_label", size_label(source.parameters()));
  add_credits(metadata, options.credits);
  add_sampling(metadata, source);
  if (!options.keep_basis) metadata.add_flag(kKeepBasisKey, false);
}

}  // namespace bitwright::gguf
