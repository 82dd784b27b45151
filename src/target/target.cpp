#include "target/target.h"

#include "base/error.h"
#include "target/compressed/compressed.h"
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
SourceOptions source_options(const TargetOptions& options) {
  const bool compressed = options.format == Format::CompressedTensors;
  const bool gguf = options.format == Format::Gguf;
  return {
      .split_latent = !compressed,
      .keep_mtp = options.mtp.value_or(gguf || (compressed && options.runtime != "transformers")),
      .keep_tower = options.vision != Vision::Strip,
      .tile_value_heads = gguf,
      .loads_mtp = gguf && !options.mtp ? gguf::loads_mtp : nullptr};
}

std::unique_ptr<Target> make_target(const Source& source, const TargetOptions& options,
                                    Progress& progress) {
  const Architecture& model = source.architecture();
  const SourceOptions needed = source_options(options);
  if ((model.latent.rank > 0 && source.options().split_latent != needed.split_latent) ||
      (model.delta.key_heads > 0 && source.tiles_value_heads() != needed.tile_value_heads)) {
    fail("the source was not opened with the options of its target");
  }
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
