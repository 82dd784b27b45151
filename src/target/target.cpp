#include "target/target.h"

#include "base/error.h"
#include "target/compressed/compressed.h"
#include "target/formats.h"
#include "target/gguf/gguf.h"
#include "target/gguf/graph.h"
#include "target/mlx/mlx.h"

namespace bitwright {

Codec Target::codec_for_scheme(std::string_view name) const {
  refuse("--scheme {} needs --format compressed-tensors; here, use --bits or --types", name);
}

Codec codec_near(const Target& target, int bits, std::optional<int> group) {
  try {
    return target.codec_for_bits(bits, group);
  } catch (const InputError&) {
    return target.codec_for_bits(bits, std::nullopt);
  }
}

// vLLM and llama.cpp draft tokens with the extra layers of a model's own files.
Source view_for(const Source& source, const TargetOptions& options) {
  SourceOptions view{.split_latent = options.format != Format::CompressedTensors,
                     .keep_tower = options.vision != Vision::Strip};
  if (options.format == Format::Gguf) {
    const gguf::Graph own = gguf::graphs_of(source).front();
    view.keep_mtp = source.stored_mtp_layers() <= own.mtp_layers;
    view.tile_value_heads = own.tiles_value_heads;
  } else {
    view.keep_mtp =
        options.format == Format::CompressedTensors && options.runtime != "transformers";
  }
  if (options.format == Format::Mlx && formats_of(source).mlx.wrapped_latent_is_whole)
    view.split_latent = source.wrapper() == nullptr || !view.keep_tower;
  view.keep_mtp = options.mtp.value_or(view.keep_mtp);
  return source.with(view);
}

std::unique_ptr<Target> make_target(const Source& source, const TargetOptions& options,
                                    Progress& progress) {
  if (options.format == Format::CompressedTensors) {
    return make_compressed_target(source, options, progress);
  }
  if (options.fp8_cache) refuse("--kv-cache fp8 needs --format compressed-tensors");
  if (options.tensor_parallel != 1) refuse("--tensor-parallel needs --format compressed-tensors");
  if (options.format == Format::Mlx) return make_mlx_target(source, options, progress);
  if (!options.runtime.empty()) {
    refuse("--runtime does not apply to --format gguf, which is written for llama.cpp; drop it");
  }
  return make_gguf_target(source, options, progress);
}

}  // namespace bitwright
