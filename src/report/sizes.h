#pragma once

// What the console, the card and the page all say about a run's sizes, as plain text.

#include <span>

#include "report/record.h"
#include "report/table.h"

namespace bitwright {

/// Whether it has a type that runtimes in wide use refuse.
bool has_new_type(const Record& record);

/// A heading, and a row for each size. Columns that no size has a figure for are left out.
TextRows size_rows(std::span<const Record> records);

/// The same for people who choose a file: its size, loss and the memory to run it.
TextRows download_rows(std::span<const Record> records);

/// What nobody should miss: sizes that are ruined or unchecked, and a changed basis. The model and
/// OUT are named for the command that would check them.
std::vector<std::string> cautions_of(std::span<const Record> records, const std::string& model,
                                     const std::string& out);

/// A sentence on the text that calibrated the run, and one on the text that it was checked on.
std::string calibration_text(const Record& record);

/// Each distinct warning, after the names of the sizes that it holds for unless that is all.
std::vector<std::string> warnings_of(std::span<const Record> records);

/// "GGUF", "MLX" or "compressed-tensors".
std::string format_title(const Record& record);

/// "chat 0.021, code 0.018", on the built-in text. Empty if that was not run.
std::string kl_by_kind_text(const Record& record);

}  // namespace bitwright
