#include "target/target.h"

#include "base/error.h"
#include "target/compressed/compressed.h"
#include "target/gguf/gguf.h"
#include "target/mlx/mlx.h"

namespace bitwright {

Codec Target::codec_for_scheme(std::string_view name) const {
  refuse("--scheme {} needs --format compressed-tensors; here, use --bits or --types", name);
}

// Of the runtimes, only vLLM drafts tokens with the extra layers of a model's own files.
SourceOptions source_options(const TargetOptions& options) {
  const bool compressed = options.format == Format::CompressedTensors;
  return {.split_latent = !compressed,
          .keep_mtp = options.mtp.value_or(compressed && options.runtime != "transformers")};
}

std::unique_ptr<Target> make_target(const Source& source, const TargetOptions& options,
                                    Progress& progress) {
  if (source.architecture().latent.rank > 0 &&
      source.options().split_latent != source_options(options).split_latent) {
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
