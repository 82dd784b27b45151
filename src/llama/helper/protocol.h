#pragma once

// What bitwright and its helper say to each other. This folder is compiled against any llama.cpp
// with whatever compiler built that, so it is C++17 and includes nothing else of ours.

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace bitwright::llama {

/// The helper's descriptors: for messages, and for the memory that both sides map.
inline constexpr int kSocket = 3;
inline constexpr int kArena = 4;

/// A request starts with one of these; `Runtime` has the arguments and results of each.
enum class Ask : std::uint8_t {
  Open,
  Words,
  Tokenize,
  PresetTypes,
  CacheBytes,
  Trace,
  Place,
  Start,
  Run,
  Logits
};

/// An answer starts with one of these. The last two are followed by their cause.
enum class Answer : std::uint8_t { Done, Refused, Failed };

enum class Load : std::uint8_t {
  Words,   ///< the vocabulary alone
  Shapes,  ///< no tensor's values
  Graph,   ///< for tracing, on the CPU
  OnCpu,   ///< for logits, as the build computes them without its GPUs
  OnGpu,   ///< the same with them. Weights stay mapped, so that any size fits
};

struct Loaded {
  std::int64_t vocabulary = 0;
  bool has_gpu = false;
};

struct SpecialTokens {
  std::int32_t bos = -1;
  std::int32_t eos = -1;
  bool add_bos = false;
  bool add_eos = false;
};

inline constexpr std::string_view kLogitsName = "result_output";

/// One tensor of llama.cpp's graph. Axes are in ggml's order, with the innermost first.
struct Node {
  enum class Origin : std::uint8_t {
    Weight,
    Input,  ///< llama.cpp gives it values for each window
    Blank,  ///< it starts as zeros, as a cache does
    View,
    Computed
  };

  Origin origin = Origin::Computed;
  std::array<char, 128> name{};
  std::array<char, 32> operation{};  ///< as ggml_op_name gives it
  std::int32_t type = 0;             ///< ggml's id
  std::array<std::int64_t, 4> sizes{};
  std::array<std::int64_t, 4> strides{};  ///< in bytes
  std::int64_t bytes = 0;
  std::int32_t owner = 0;                  ///< the node whose memory it lies in; usually itself
  std::int64_t offset = 0;                 ///< in that memory
  std::array<std::int32_t, 16> sources{};  ///< earlier nodes, or -1
  float factor = 0;                        ///< of a SCALE
};

/// Where a node that owns memory lies in the arena.
struct Spot {
  std::int64_t offset = -1;  ///< -1 if it has no place there, as a weight has not
  bool in_lane = false;      ///< the offset then counts from the start of a window's lane
};

/// A window to compute. It takes the integers, such as its experts, from its leader.
struct Follower {
  std::int64_t lane = 0;  ///< in bytes, as is the next
  std::int64_t leader = 0;
};

/// Plain values, texts and lists, which are taken out in the order in which they were put in.
class Message {
 public:
  template <class... Values>
  static Message of(const Values&... values) {
    Message message;
    (message.put(values), ...);
    return message;
  }

  template <class T>
  void put(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }

  template <class T>
  void put(const std::vector<T>& list) {
    put(list.size());
    for (const T& value : list) put(value);
  }

  template <class T>
  T take() {
    T value{};
    fill(value);
    return value;
  }

  /// Both are false if the other side is gone.
  [[nodiscard]] bool send(int socket) const {
    const std::size_t size = bytes_.size();
    const auto out = [&](const char* from, std::size_t count) {
      return ::send(socket, from, count, MSG_NOSIGNAL);
    };
    return move_all(out, reinterpret_cast<const char*>(&size), sizeof size) &&
           move_all(out, bytes_.data(), size);
  }

  [[nodiscard]] bool receive(int socket) {
    std::size_t size = 0;
    const auto in = [&](char* to, std::size_t count) { return recv(socket, to, count, 0); };
    if (!move_all(in, reinterpret_cast<char*>(&size), sizeof size)) return false;
    bytes_.resize(size);
    taken_ = 0;
    return move_all(in, bytes_.data(), size);
  }

 private:
  template <class Move, class Byte>
  static bool move_all(Move move, Byte* bytes, std::size_t count) {
    for (std::size_t done = 0; done < count;) {
      const auto moved = move(bytes + done, count - done);
      if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
      if (moved > 0) done += moved;
    }
    return true;
  }

  const char* next(std::size_t count) {
    if (count > bytes_.size() - taken_) throw std::runtime_error("a message is cut short");
    taken_ += count;
    return bytes_.data() + taken_ - count;
  }

  template <class T>
  void fill(T& value) {
    std::memcpy(&value, next(sizeof value), sizeof value);
  }

  void fill(std::string& text) {
    const auto size = take<std::size_t>();
    text.assign(next(size), size);
  }

  template <class T>
  void fill(std::vector<T>& list) {
    for (auto left = take<std::size_t>(); left > 0; --left) list.push_back(take<T>());
  }

  std::string bytes_;
  std::size_t taken_ = 0;
};

}  // namespace bitwright::llama
