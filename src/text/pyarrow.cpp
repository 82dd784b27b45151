// Tables by way of python/bitwright/_tables.py. A message in either direction is a line of JSON,
// and then as many raw bytes as its "bytes" says.
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <system_error>

#include "base/error.h"
#include "text/tables.h"

extern char** environ;

namespace bitwright {
namespace {

struct Reply {
  Json fields;
  std::string bytes;
};

// It ends when this process does, since its input then closes.
class Helper {
 public:
  Helper() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) fail("cannot create a socket");
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO})
      posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    // The current folder, whose files may be anyone's, is taken off Python's path.
    const char* python = std::getenv(kPythonVariable);
    std::array<const char*, 4> words{python, "-c",
                                     "import sys; sys.path = [p for p in sys.path if p]; import "
                                     "bitwright._tables as t; t.serve()"};
    const int error =
        posix_spawn(nullptr, python, &actions, nullptr, const_cast<char**>(words.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    replies_.reset(fdopen(ends[0], "r"));
    if (error != 0) {
      refuse("cannot start {} to read a table: {}", python, std::generic_category().message(error));
    }
  }

  Reply ask(Json request, std::string_view bytes = {}) {
    const std::scoped_lock lock(mutex_);
    request["bytes"] = bytes.size();
    send_all(request.dump() + "\n");
    send_all(bytes);
    Reply reply{.fields = parse_json(read_line(), "pyarrow's answer")};
    reply.bytes.resize(reply.fields.at("bytes"));
    if (std::fread(reply.bytes.data(), 1, reply.bytes.size(), replies_.get()) < reply.bytes.size())
      lost();
    if (reply.fields.contains("error"))
      throw std::runtime_error(reply.fields["error"].get<std::string>());
    return reply;
  }

 private:
  [[noreturn]] static void lost() {
    refuse(
        "Parquet, CSV and compressed text take pyarrow, which has stopped; install it again, or "
        "give JSON Lines");
  }

  void send_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t sent = send(fileno(replies_.get()), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) lost();
      bytes.remove_prefix(std::max<ssize_t>(sent, 0));
    }
  }

  [[nodiscard]] std::string read_line() const {
    char* line = nullptr;
    std::size_t room = 0;
    const ssize_t length = getline(&line, &room, replies_.get());
    const std::unique_ptr<char, decltype(&std::free)> owned(line, std::free);
    if (length <= 0) lost();
    return {line, static_cast<std::size_t>(length)};
  }

  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::mutex mutex_;
  std::unique_ptr<std::FILE, Close> replies_;
};

Helper& helper() {
  static Helper instance;
  return instance;
}

// The helper forgets a file once it has been read to its end.
ByteSource decompress(const fs::path& path, const std::string& codec) {
  const Json file = helper().ask({{"do", "decompress"}, {"codec", codec}}, path.native()).fields;
  return [file = file.at("file")](std::span<char> buffer) {
    const std::string bytes =
        helper().ask({{"do", "read"}, {"file", file}, {"most", buffer.size()}}).bytes;
    return bytes.copy(buffer.data(), buffer.size());
  };
}

void read_parquet(const fs::path& path, const std::function<bool(const std::string&)>& wanted,
                  const std::function<void(const Json&)>& take) {
  Json row = Json::object();
  std::vector<std::string> columns;
  const Json schema = helper().ask({{"do", "columns"}}, path.native()).fields;
  for (const std::string name : schema.at("columns")) {
    row[name] = nullptr;
    if (wanted(name)) columns.push_back(name);
  }
  const Json file = helper().ask({{"do", "parquet"}, {"columns", columns}}, path.native()).fields;
  for (;;) {
    const Json batch = helper().ask({{"do", "rows"}, {"file", file.at("file")}}).fields;
    if (batch.at("rows").empty()) return;
    for (const Json& cells : batch.at("rows")) {
      row.update(cells);
      take(row);
    }
  }
}

std::vector<CsvRow> split_rows(std::string_view text, char separator) {
  const Json found =
      helper().ask({{"do", "split"}, {"separator", std::string(1, separator)}}, text).fields;
  std::vector<CsvRow> rows;
  for (const Json& row : found.at("rows"))
    rows.push_back({row.at(0).get<std::size_t>(), row.at(1).get<std::vector<std::string>>()});
  return rows;
}

}  // namespace

const Tables& pyarrow_tables() {
  static constexpr Tables kTables{decompress, read_parquet, split_rows};
  return kTables;
}

}  // namespace bitwright
