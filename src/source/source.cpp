#include "source/source.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "source/adapter.h"
#include "source/binding.h"
#include "source/embedder.h"
#include "source/quantized_source.h"
#include "source/tensor_names.h"

namespace bitwright {
namespace {

constexpr std::string_view kConfigName = "config.json";

// What transformers assumes where a config gives none.
constexpr Shape kUsualFp8Block{128, 128};

/// The decoder of an unknown vision model is read if it is all that is stored. If it cannot be, the
/// cause is that model.
template <class Read>
auto within_known_model(const Config& whole, const Identity& identity, Read read) {
  try {
    return read();
  } catch (const InputError&) {
    if (!identity.stranger.empty()) whole.reject(identity.stranger);
    throw;
  }
}

/// What config.json, and the other configs beside it, say.
struct Description {
  Description(const fs::path& folder, Identify identify);

  std::string origin;
  Json stored;
  Identity identity;
  const Wrapper* wrapper = nullptr;
  Json decoder;
  Shape fp8_block;
  Blueprint blueprint;
  std::optional<AdapterConfig> adapter;
  std::vector<std::string> warnings;
};

// A wrapper keeps its decoder's config under text_config, all but the tie and the token ids.
Description::Description(const fs::path& folder, Identify identify)
    : origin((folder / kConfigName).string()),
      stored(read_json(origin)),
      adapter(read_adapter_config(folder)) {
  const Config whole(stored, origin, warnings);
  const Config own = whole.object("text_config").value_or(whole);
  fp8_block = read_fp8_block(own).value_or(read_fp8_block(whole).value_or(kUsualFp8Block));
  decoder = own.json();
  decoder.erase("quantization_config");
  for (const char* key : {"tie_word_embeddings", "bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (!own.mentions(key) && whole.mentions(key)) decoder[key] = stored[key];
  }
  identity = identify(whole);
  decoder["model_type"] = identity.decoder->name;
  if (identity.outer != nullptr) wrapper = identity.outer->wrapper;
  if (wrapper != nullptr) {
    decoder.erase("vision_config");
    constexpr const char* kTie = "tie_word_embeddings";
    const std::optional<bool> outer = whole.flag(kTie);
    decoder[kTie] = outer == true || own.flag(kTie).value_or(outer.value_or(wrapper->tied));
  }

  blueprint = within_known_model(
      whole, identity, [&] { return identity.decoder->read(Config(decoder, origin, warnings)); });
  const std::vector<EmbedderModule> modules = read_embedder_modules(folder);
  blueprint.architecture.pooled = std::ranges::count(modules, "Pooling", &EmbedderModule::kind) > 0;
}

// transformers would load none of these, and leave the model at its random start.
void check_no_factors(const Checkpoint& checkpoint) {
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (tensor.name.find(".lora_A.") == std::string::npos) continue;
    refuse(
        "the weights were saved with an adapter still in them (see {}); call peft's "
        "merge_and_unload before save_pretrained",
        tensor.name);
  }
}

/// What all views of one source share.
struct Files {
  Files(const fs::path& path, Identify identify)
      : folder(path), description(path, identify), checkpoint(path) {
    checkpoint.rename(without_training_wrappers);
    const Config whole(description.stored, description.origin, description.warnings);
    check_source_quantization(std::array{whole, whole.object("text_config").value_or(whole)},
                              checkpoint);
    check_no_factors(checkpoint);
    if (!description.adapter) return;
    adapter.emplace(path, *description.adapter);
    whole.warn(fmt::format(
        "merged the LoRA adapter into the weights: {} modules adapted, {} tensors replaced",
        adapter->pairs.size(), adapter->replacements.size()));
  }

  fs::path folder;
  Description description;
  Checkpoint checkpoint;
  std::optional<Adapter> adapter;
};

void settle_mtp(const Binding& binding, std::string_view key, const Config& config, Json& decoder) {
  constexpr const char* kOtherKey = "num_mtp_layers";
  const int kept = binding.architecture.mtp_layers;
  const std::int64_t declared = config.count(key, 0).value_or(0);
  if (binding.stored_mtp_layers > kept) {
    config.warn(
        fmt::format("left out the multi-token-prediction layers ({} stored), which only "
                    "speculative decoding uses",
                    binding.stored_mtp_layers));
  } else if (declared > kept) {
    config.warn(fmt::format("{} is {}, but the checkpoint holds {} multi-token-prediction layers",
                            key, declared, kept));
  }
  decoder[key] = kept;
  if (config.mentions(kOtherKey)) decoder[kOtherKey] = kept;
}

template <class T>
const T& entry_of(const std::map<Role, T>& entries, Role role) {
  const auto found = entries.find(role);
  if (found == entries.end()) fail("the source has no {} tensor", to_string(role));
  return found->second;
}

}  // namespace

struct Source::State {
  State(std::shared_ptr<const Files> opened, SourceOptions chosen)
      : files(std::move(opened)),
        options(chosen),
        config(files->description.decoder),
        warnings(files->description.warnings) {
    const Description& description = files->description;
    const Config view(description.decoder, description.origin, warnings);
    const Config whole(description.stored, description.origin, warnings);
    const Stored stored{files->checkpoint,
                        view,
                        whole,
                        description.wrapper,
                        files->adapter ? &*files->adapter : nullptr,
                        description.fp8_block,
                        description.identity.decoder->name};
    binding = within_known_model(whole, description.identity, [&] {
      return bind_tensors(description.blueprint, stored, options);
    });
    if (binding.architecture.vocabulary != description.blueprint.architecture.vocabulary) {
      config["vocab_size"] = binding.architecture.vocabulary;
    }
    config["tie_word_embeddings"] = binding.architecture.tied;
    if (const auto& mtp = description.blueprint.mtp)
      settle_mtp(binding, mtp->count_key, view, config);
  }

  std::shared_ptr<const Files> files;
  SourceOptions options;
  Json config;
  std::vector<std::string> warnings;
  Binding binding;
};

void Source::check_config(const fs::path& folder, Identify identify) {
  const Description checked(folder, identify);
}

Source::Source(const fs::path& folder, Identify identify, SourceOptions options)
    : Source(std::make_shared<const State>(std::make_shared<const Files>(folder, identify),
                                           options)) {}

Source Source::with(SourceOptions options) const {
  if (options == state_->options) return *this;
  return Source(std::make_shared<const State>(state_->files, options));
}

const fs::path& Source::folder() const { return state_->files->folder; }
SourceOptions Source::options() const { return state_->options; }
const Family& Source::family() const { return *state_->files->description.identity.decoder; }

const Family& Source::outer_family() const {
  const Family* outer = state_->files->description.identity.outer;
  return outer != nullptr ? *outer : family();
}

const Blueprint& Source::blueprint() const { return state_->files->description.blueprint; }

int Source::stored_mtp_layers() const { return state_->binding.stored_mtp_layers; }
const Json& Source::config() const { return state_->config; }
const Wrapper* Source::wrapper() const { return state_->files->description.wrapper; }
const Json& Source::whole_config() const { return state_->files->description.stored; }
const std::vector<TowerTensor>& Source::tower() const { return state_->binding.tower; }
const Architecture& Source::architecture() const { return state_->binding.architecture; }
const std::map<Role, SourceTensor>& Source::tensors() const { return state_->binding.tensors; }
const std::vector<std::string>& Source::warnings() const { return state_->warnings; }

Extent Source::extent() const {
  const Architecture& model = architecture();
  return {.layers = model.layers,
          .vocabulary = shape(kEmbedding).rows,
          .context = model.context,
          .experts = model.leading_dense_layers() < model.layers ? model.experts.count : 0,
          .experts_used = model.experts.used,
          .has_head = model.has_head};
}

std::int64_t Source::parameters() const {
  std::int64_t total = 0;
  for (const auto& [role, tensor] : tensors()) total += tensor.shape.size();
  return total;
}

Mxfp4Rows Source::read_mxfp4(Role role, std::int64_t first_row, std::int64_t rows) const {
  const Location& location = entry_of(state_->binding.locations, role);
  Mxfp4Rows all;
  location.rows.for_each_run(
      first_row, rows, [&](std::int64_t, std::int64_t stored, std::int64_t run) {
        location.matrix.append_mxfp4(stored * location.shape.cols, run * location.shape.cols, all);
      });
  location.matrix.release(
      location.rows(first_row) * location.shape.cols,
      (location.rows(first_row + rows - 1) + 1 - location.rows(first_row)) * location.shape.cols);
  return all;
}

bool Source::has_any(Kind kind, bool bias) const {
  return std::ranges::any_of(tensors(), [&](const auto& entry) {
    return entry.first.kind == kind && entry.first.bias == bias;
  });
}

bool Source::has(Role role) const { return tensors().contains(role); }
Shape Source::shape(Role role) const { return entry_of(tensors(), role).shape; }

void Source::read(Role role, std::int64_t first_row, std::span<float> values) const {
  read_rows(entry_of(state_->binding.locations, role), first_row, values);
  tensors().at(role).values.from_stored(values);
}

void Source::prefetch(Role role) const { fetch_rows(entry_of(state_->binding.locations, role)); }

}  // namespace bitwright
