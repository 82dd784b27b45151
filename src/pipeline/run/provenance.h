#pragma once

#include "pipeline/options/request.h"
#include "pipeline/workspace/model_folder.h"

namespace bitwright {

/// What a record calls a file or a folder.
std::string last_name(const fs::path& path);

/// The model's name without its path, owner or revision, or what a GGUF file adds to it.
std::string model_name(const std::string& model);

/// A name in characters that are safe in a file's name and in a URL.
std::string file_stem(const std::string& name);

/// A hash of the first row of each tensor, which tells a model from its own fine-tunes.
std::string fingerprint_of(const NamedWeights& source);

/// Where the model came from, its licence, and the command that repeats this run.
Origin origin_of(const QuantizeOptions& options, const ModelFolder& model, Progress& progress);

/// `options`, with the names that the written files take from `origin`.
TargetOptions credited(TargetOptions options, const Origin& origin);

}  // namespace bitwright
