#pragma once

// All that changes the process as a whole. The library does none of it.

#include "pipeline/commands.h"

namespace bitwright {

/// Sets up the allocator and LibTorch, and joins the job that this command line is a rank of.
Host take_process(std::span<char* const> words);

/// After success alone. A rank that exits without this makes mpirun end the others.
void leave_job(const Ranks& ranks);

/// The ranks that mpirun or srun started, if there are several. Refuses them in a build without
/// MPI.
Ranks join_job(std::span<char* const> words);

/// Makes Ctrl-C, a hang-up and a request to terminate remove temporary folders before they end the
/// program with `farewell`, and turns the signals of a failed write into errors. With
/// `needs_reader`, the closing of standard error's pipe counts as a hang-up.
void handle_signals(const char* farewell, bool needs_reader);

/// Gives each standard stream that is closed /dev/null, lest a file that we open take its place.
void open_standard_streams();

}  // namespace bitwright
