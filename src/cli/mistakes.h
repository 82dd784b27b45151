#pragma once

#include <CLI/CLI.hpp>

namespace bitwright {

/// The program's words, with `--calibration` repeated before each file that a shell's glob put
/// after it.
std::vector<std::string> words_of(int argc, char** argv);

/// Names the likeliest cause of `error` in one line, with the way out.
std::string explain(const CLI::App& app, const CLI::ParseError& error);

}  // namespace bitwright
