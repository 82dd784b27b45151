#include "family/source.h"

#include "base/error.h"
#include "base/json.h"
#include "family/binding.h"
#include "family/quantized_source.h"
#include "family/read_rows.h"

namespace bitwright {
namespace {

constexpr std::string_view kConfigName = "config.json";

// A wrapper keeps its decoder's config under text_config, all but the tie and the token ids.
Json read_decoder_config(const fs::path& path, std::vector<std::string>& warnings) {
  Json stored = read_json(path);
  const Config whole(stored, path.string(), warnings);
  check_unquantized(whole);
  const auto nested = whole.object("text_config");
  if (!nested) return stored;
  check_unquantized(*nested);
  Json decoder = nested->json();
  for (const char* key :
       {"model_type", "tie_word_embeddings", "bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (!nested->mentions(key) && whole.mentions(key)) decoder[key] = stored[key];
  }
  return decoder;
}

const SourceTensor& tensor_of(const Source& source, Role role) {
  const auto found = source.tensors().find(role);
  if (found == source.tensors().end()) fail("the source has no {} tensor", to_string(role));
  return found->second;
}

}  // namespace

struct Source::State {
  fs::path folder;
  Json config;
  Checkpoint checkpoint;
  Binding binding;
  std::vector<std::string> warnings;
};

void Source::check_config(const fs::path& folder) {
  const fs::path path = folder / kConfigName;
  std::vector<std::string> warnings;
  const Json decoder = read_decoder_config(path, warnings);
  read_blueprint(Config(decoder, path.string(), warnings));
}

Source::Source(const fs::path& folder) {
  const fs::path path = folder / kConfigName;
  std::vector<std::string> warnings;
  Json decoder = read_decoder_config(path, warnings);
  const Config config(decoder, path.string(), warnings);
  const Blueprint blueprint = read_blueprint(config);

  Checkpoint checkpoint(folder);
  check_unquantized(checkpoint);
  Binding binding = bind_tensors(blueprint, checkpoint, config);
  decoder["tie_word_embeddings"] = binding.architecture.tied;
  state_ = std::make_shared<const State>(State{folder, std::move(decoder), std::move(checkpoint),
                                               std::move(binding), std::move(warnings)});
}

const fs::path& Source::folder() const { return state_->folder; }
const Json& Source::config() const { return state_->config; }
const Architecture& Source::architecture() const { return state_->binding.architecture; }
const std::map<Role, SourceTensor>& Source::tensors() const { return state_->binding.tensors; }
const std::vector<std::string>& Source::warnings() const { return state_->warnings; }

std::int64_t Source::parameters() const {
  std::int64_t total = 0;
  for (const auto& [role, tensor] : tensors()) total += tensor.shape.size();
  return total;
}

bool Source::has(Role role) const { return tensors().contains(role); }
Shape Source::shape(Role role) const { return tensor_of(*this, role).shape; }

void Source::read(Role role, std::int64_t first_row, std::span<float> values) const {
  read_rows(state_->checkpoint, tensor_of(*this, role), first_row, values);
}

}  // namespace bitwright
