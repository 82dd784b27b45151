#include "llama/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

extern char** environ;

namespace bitwright::llama {
namespace {

// A compiler's first error, or else the last line, which is where ggml says why it aborts.
std::string telling_line(std::FILE* output) {
  if (std::fseek(output, 0, SEEK_SET) != 0) return "";
  std::string found;
  for (std::array<char, 512> line{}; std::fgets(line.data(), line.size(), output) != nullptr;) {
    const std::string text(line.data(), std::strcspn(line.data(), "\r\n"));
    if (!text.empty()) found = text;
    if (found.find("error:") != std::string::npos || found.find("undefined") != std::string::npos)
      break;
  }
  return as_utf8(found);
}

int status_of(pid_t id) {
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

Child::Child(const std::vector<std::string>& words, const std::map<int, int>& descriptors)
    : output_(std::tmpfile(), &std::fclose) {
  if (!output_) fail("cannot create a temporary file");
  std::map<int, int> given = descriptors;
  given[STDOUT_FILENO] = given[STDERR_FILENO] = fileno(output_.get());
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  // Copies, with numbers that none of the child's own can replace before they are passed on.
  const int above = given.rbegin()->first + 1;
  for (auto& [theirs, ours] : given) {
    ours = fcntl(ours, F_DUPFD_CLOEXEC, above);
    posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  }
  posix_spawnattr_t attributes{};
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<const char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].c_str();
  // ggml would start gdb for a backtrace. See Runtime::BriefWaits for the other.
  std::vector<const char*> variables{"GGML_NO_BACKTRACE=1", "KMP_BLOCKTIME=1"};
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.push_back(nullptr);
  const int error =
      posix_spawnp(&id_, arguments[0], &actions, &attributes, const_cast<char**>(arguments.data()),
                   const_cast<char**>(variables.data()));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  for (const auto& [theirs, ours] : given) close(ours);
  if (error != 0) refuse("cannot start {}: {}", words[0], std::generic_category().message(error));
}

Child::~Child() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  status_of(id_);
}

std::string Child::wait() {
  if (id_ == 0) return "it had ended";
  const int status = status_of(std::exchange(id_, 0));
  if (status == 0) return "";
  const std::string words = telling_line(output_.get());
  return (WIFSIGNALED(status) ? std::string(strsignal(WTERMSIG(status)))
                              : fmt::format("exit status {}", WEXITSTATUS(status))) +
         (words.empty() ? "" : ", after: " + words);
}

}  // namespace bitwright::llama
