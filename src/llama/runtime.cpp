#include "llama/runtime.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace bitwright::llama {
namespace {

std::map<int, int> descriptors_for(int socket, const Arena* arena) {
  if (arena == nullptr) return {{kSocket, socket}};
  return {{kSocket, socket}, {kArena, arena->descriptor()}};
}

std::optional<TokenId> id_if_any(std::int32_t id) {
  return id < 0 ? std::nullopt : std::optional(id);
}

// Returns the time before. GCC's OpenMP has no such function, and spins briefly anyway.
int exchange_spin_time(int milliseconds) {
  void* get = dlsym(RTLD_DEFAULT, "kmp_get_blocktime");
  void* set = dlsym(RTLD_DEFAULT, "kmp_set_blocktime");
  if (get == nullptr || set == nullptr) return 0;
  const int before = reinterpret_cast<int (*)()>(get)();
  if (before > 0) reinterpret_cast<void (*)(int)>(set)(milliseconds);
  return before;
}

}  // namespace

Runtime::BriefWaits::BriefWaits() : before_(exchange_spin_time(1)) {}
Runtime::BriefWaits::~BriefWaits() { exchange_spin_time(before_); }

Runtime::Socket::Socket() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) fail("cannot create a socket");
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  ours = ends[0];
  theirs = ends[1];
}

Runtime::Socket::~Socket() {
  close(ours);
  close_theirs();
}

void Runtime::Socket::close_theirs() {
  if (theirs >= 0) close(std::exchange(theirs, -1));
}

Runtime::Runtime(const Launch& launch, Load load, const Arena* arena)
    : arena_(arena), helper_({launch.program}, descriptors_for(socket_.theirs, arena)) {
  socket_.close_theirs();
  if (arena != nullptr) waits_.emplace();
  loaded_ = ask(Message::of(Ask::Open, launch.file.string(), load, launch.threads)).take<Loaded>();
}

Message Runtime::ask(const Message& request) {
  Message reply;
  if (!request.send(socket_.ours) || !reply.receive(socket_.ours))
    fail("llama.cpp crashed in its helper: {}", helper_.wait());
  const auto answer = reply.take<Answer>();
  if (answer == Answer::Done) return reply;
  const std::string cause = as_utf8(reply.take<std::string>());
  if (answer == Answer::Failed) fail("llama.cpp failed in its helper: {}", cause);
  const bool too_old = cause.find("unknown") != std::string::npos;
  refuse("{}{}", cause, too_old ? "; name a newer llama.cpp with --llama" : "");
}

Vocabulary Runtime::words() {
  Message reply = ask(Message::of(Ask::Words));
  Vocabulary vocabulary;
  for (std::string& text : reply.take<std::vector<std::string>>())
    vocabulary.tokens.push_back({std::move(text), TokenClass::Normal});
  const auto special = reply.take<SpecialTokens>();
  vocabulary.bos = id_if_any(special.bos);
  vocabulary.eos = id_if_any(special.eos);
  vocabulary.add_bos = special.add_bos;
  vocabulary.add_eos = special.add_eos;
  return vocabulary;
}

std::vector<TokenId> Runtime::tokenize(std::string_view text) {
  return ask(Message::of(Ask::Tokenize, std::string(text))).take<std::vector<TokenId>>();
}

std::map<std::string, std::string> Runtime::preset_types(std::int64_t file_type, bool pure) {
  const auto words =
      ask(Message::of(Ask::PresetTypes, file_type, pure)).take<std::vector<std::string>>();
  std::map<std::string, std::string> types;
  for (std::size_t i = 0; i + 1 < words.size(); i += 2) types[words[i]] = words[i + 1];
  return types;
}

std::int64_t Runtime::cache_bytes(std::int64_t tokens) {
  return ask(Message::of(Ask::CacheBytes, tokens)).take<std::int64_t>();
}

std::vector<Node> Runtime::trace(std::int64_t length) {
  return ask(Message::of(Ask::Trace, std::vector<TokenId>(length))).take<std::vector<Node>>();
}

void Runtime::place(const std::vector<Spot>& spots) { ask(Message::of(Ask::Place, spots)); }

void Runtime::start(const Windows& windows, const std::vector<std::int64_t>& lanes) {
  ask(Message::of(Ask::Start, windows.ids, lanes, arena_->is_frugal()));
}

void Runtime::run(const Segment& segment, const std::vector<Follower>& windows) {
  if (segment.nodes.empty() && segment.blanks.empty()) return;
  ask(Message::of(Ask::Run, segment.nodes, segment.blanks, segment.held, windows,
                  arena_->is_frugal()));
}

void Runtime::logits(std::span<const TokenId> ids, std::int32_t first, std::int64_t length,
                     std::int64_t offset) {
  ask(Message::of(Ask::Logits, std::vector(ids.begin(), ids.end()), first, length, offset));
}

}  // namespace bitwright::llama
