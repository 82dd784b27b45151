#include "cli/process.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "base/memory.h"
#include "model/machine.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace bitwright {
namespace {

// By default glibc hands each batch's temporaries back to the kernel, and faults them in again for
// the next. A frugal run wants that sooner still.
void tune_allocator([[maybe_unused]] bool frugal) {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, frugal ? 1 << 20 : 32 << 20);
  mallopt(M_TRIM_THRESHOLD, frugal ? 16 << 20 : 256 << 20);
#endif
  release_freed_memory();
}

// A handler can do very little safely, so it only wakes a thread through this pipe.
std::array<int, 2> signal_pipe{};

void forward_signal(int number) {
  const auto byte = static_cast<char>(number);
  if (write(signal_pipe[1], &byte, 1) != 1) _exit(1);
}

void await_signal(const char* farewell, bool needs_reader) {
  std::array watched{pollfd{.fd = signal_pipe[0], .events = POLLIN},
                     pollfd{.fd = needs_reader ? STDERR_FILENO : -1, .events = POLLHUP}};
  while (poll(watched.data(), watched.size(), -1) < 0) {
  }
  char number = SIGHUP;
  if (watched[0].revents != 0 && read(signal_pipe[0], &number, 1) != 1) return;
  abandon_runs();
  std::fputs(farewell, stderr);
  std::signal(number, SIG_DFL);
  std::raise(number);
  _exit(128 + number);  // the first process of a container survives its own signal
}

}  // namespace

Host take_process(std::span<char* const> words) {
  tune_allocator(/*frugal=*/false);
  configure_libtorch();
  return {.ranks = join_job(words), .tune_allocator = tune_allocator};
}

void open_standard_streams() {
  int descriptor = STDIN_FILENO;
  while (descriptor >= 0 && descriptor <= STDERR_FILENO) descriptor = open("/dev/null", O_RDWR);
  close(descriptor);
}

void handle_signals(const char* farewell, bool needs_reader) {
  if (pipe(signal_pipe.data()) != 0) fail("cannot create a pipe");
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // What the caller ignores, as nohup does, stays ignored.
    if (std::signal(number, forward_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::thread(await_signal, farewell, needs_reader).detach();
}

}  // namespace bitwright
