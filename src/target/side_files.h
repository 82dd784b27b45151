#pragma once
#include <nlohmann/json_fwd.hpp>

#include "base/files.h"

namespace bitwright {

/// Copies the tokenizer, chat templates, generation and pooling settings and licence, unchanged.
void copy_side_files(const fs::path& from, const fs::path& to);

/// Copies the licence and the notices that go with it, unchanged.
void copy_legal_files(const fs::path& from, const fs::path& to);

/// Copies the settings that prepare pictures for a tower, unchanged.
void copy_processor_files(const fs::path& from, const fs::path& to);

/// Writes generation_config.json with `token` first among the ids that end generation. `config` has
/// them where there is no such file.
void put_stop_id_first(const fs::path& from, const fs::path& to, const nlohmann::json& config,
                       std::int64_t token);

}  // namespace bitwright
