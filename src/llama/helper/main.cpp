// bitwright-llama: libllama in a process of its own. Its ABI moves from one release to the next,
// and it aborts on what it cannot compute.
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <thread>

#include "graph.h"

namespace bitwright::llama {
namespace {

using Ids = std::vector<std::int32_t>;

template <class... Values>
Message done(const Values&... values) {
  return Message::of(Answer::Done, values...);
}

class Server {
 public:
  Message answer(Message& request) {
    switch (request.take<Ask>()) {
      case Ask::Open: return open(request);
      case Ask::Words: return words();
      case Ask::Tokenize: return tokenize(request.take<std::string>());
      case Ask::PresetTypes: return types(request);
      case Ask::CacheBytes: return done(cache_bytes(model_.get(), request.take<std::int64_t>()));
      case Ask::Trace:
        return done(graph_.emplace(model_.get(), request.take<Ids>(), threads_).nodes());
      case Ask::Place: graph_->place(arena(), request.take<std::vector<Spot>>()); return done();
      case Ask::Start: return start(request);
      case Ask::Run: return run(request);
      case Ask::Logits: return logits(request);
    }
    throw std::runtime_error("the request is unknown");
  }

 private:
  [[nodiscard]] const llama_vocab* vocabulary() const {
    return llama_model_get_vocab(model_.get());
  }

  std::byte* arena() {
    if (arena_ != nullptr) return arena_;
    struct stat status{};
    fstat(kArena, &status);
    void* start = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, kArena, 0);
    if (start == MAP_FAILED) throw std::runtime_error("cannot map the shared memory");
    arena_bytes_ = status.st_size;
    return arena_ = static_cast<std::byte*>(start);
  }

  Message open(Message& request) {
    path_ = request.take<std::string>();
    const auto load = request.take<Load>();
    threads_ = request.take<int>();
    start_library(load);
    model_ = load_model(path_, load);
    return done(Loaded{llama_vocab_n_tokens(vocabulary()), has_gpu()});
  }

  [[nodiscard]] Message words() const {
    const llama_vocab* own = vocabulary();
    if (llama_vocab_type(own) == LLAMA_VOCAB_TYPE_NONE) throw Unusable(path_ + " has no tokenizer");
    std::vector<std::string> texts(llama_vocab_n_tokens(own));
    for (std::size_t id = 0; id < texts.size(); ++id)
      texts[id] = llama_vocab_get_text(own, static_cast<llama_token>(id));
    return done(texts, SpecialTokens{llama_vocab_bos(own), llama_vocab_eos(own),
                                     llama_vocab_get_add_bos(own), llama_vocab_get_add_eos(own)});
  }

  [[nodiscard]] Message tokenize(const std::string& text) const {
    Ids ids(text.size());
    const auto fill = [&] {
      return llama_tokenize(vocabulary(), text.data(), static_cast<std::int32_t>(text.size()),
                            ids.data(), static_cast<std::int32_t>(ids.size()),
                            /*add_special=*/false, /*parse_special=*/true);
    };
    const std::int32_t count = fill();  // negative if they need more room
    ids.resize(std::abs(count));
    if (count < 0) fill();
    return done(ids);
  }

  Message types(Message& request) const {
    const auto file_type = request.take<std::int64_t>();
    return done(preset_types(path_, file_type, request.take<bool>()));
  }

  // Pages of the arena count as this process's too, until it drops them.
  void release(bool wanted) const {
    if (wanted) madvise(arena_, arena_bytes_, MADV_DONTNEED);
  }

  Message start(Message& request) {
    const auto ids = request.take<Ids>();
    graph_->start(ids, request.take<std::vector<std::int64_t>>());
    release(request.take<bool>());
    return done();
  }

  Message run(Message& request) {
    const auto nodes = request.take<Ids>();
    const auto blanks = request.take<Ids>();
    const auto held = request.take<Ids>();
    const auto windows = request.take<std::vector<Follower>>();
    const bool frugal = request.take<bool>();
    for (const Follower& window : windows) {
      graph_->run(nodes, blanks, held, window);
      release(frugal);
    }
    return done();
  }

  Message logits(Message& request) {
    const auto ids = request.take<Ids>();
    const auto first = request.take<std::int32_t>();
    const auto length = request.take<std::int64_t>();
    auto* out = reinterpret_cast<float*>(arena() + request.take<std::int64_t>());
    if (!context_)
      context_ = make_context(model_.get(), context_settings(length, ids.size(), threads_));
    if (decode(context_.get(), ids, first) != 0) reject("run " + path_);
    const std::size_t width = llama_vocab_n_tokens(vocabulary());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const float* row = llama_get_logits_ith(context_.get(), static_cast<std::int32_t>(i));
      if (row == nullptr) throw Unusable(path_ + " gives no logits");
      std::memcpy(out + i * width, row, width * sizeof(float));
    }
    return done();
  }

  std::string path_;
  int threads_ = 1;
  llama_model_ptr model_;
  llama_context_ptr context_;
  std::optional<Graph> graph_;
  std::byte* arena_ = nullptr;
  std::size_t arena_bytes_ = 0;
};

// A request can take minutes, and none is worth finishing for a program that has gone.
void exit_with_parent() {
  pollfd socket{kSocket, POLLHUP, 0};
  while (poll(&socket, 1, -1) < 0) {
  }
  std::_Exit(0);
}

int serve() {
  if (struct stat status{}; fstat(kSocket, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    std::fputs("bitwright starts this program by itself, for a GGUF source.\n", stderr);
    return 2;
  }
  std::thread(exit_with_parent).detach();
  Server server;
  for (Message request; request.receive(kSocket);) {
    Message reply;
    try {
      reply = server.answer(request);
    } catch (const Unusable& error) {
      reply = Message::of(Answer::Refused, std::string(error.what()));
    } catch (const std::exception& error) {
      reply = Message::of(Answer::Failed, std::string(error.what()));
    }
    if (!reply.send(kSocket)) break;
  }
  std::_Exit(0);
}

}  // namespace
}  // namespace bitwright::llama

int main() { return bitwright::llama::serve(); }  // NOLINT(bugprone-exception-escape)
