#pragma once

// NgramMemory's pass. Its table can be far larger than memory, so only the text's own rows are
// read.

#include "model/stream.h"

namespace bitwright {

/// A row of the table, in one of its parts.
struct TableRow {
  Role part;
  std::int64_t row = 0;
};

/// The row of each hash, for each token of a batch.
std::vector<TableRow> hashed_rows(const Model& model, int layer, const Tokens& tokens,
                                  const Batch& batch);

/// Float32 [rows, width].
Tensor read_table_rows(const Model& model, const std::vector<TableRow>& rows);

/// Each token's rows side by side, as the side {layer, NgramTable}.
Tensor recalled_rows(const Model& model, int layer, const Tokens& tokens);

/// Adds to the stream what the block's memory gives, if it has one.
void add_memory(const Model& model, const Block& block, const Tokens& tokens, const Stream& stream);

/// Turns `gradient` from that after add_memory into that at its `input`, the side included.
void add_memory_gradient(const Model& model, const Block& block, const Tokens& tokens,
                         const Stream& input, Stream& gradient);

}  // namespace bitwright
