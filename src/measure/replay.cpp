#include "measure/replay.h"

#include <numeric>

#include "base/parallel.h"
#include "kernels/softmax.h"

namespace bitwright {

Replay::Replay(const Context& context, const Architecture& architecture, const Weights& weights,
               const Windows& windows, const fs::path& folder)
    : context_(context),
      architecture_(architecture),
      tokens_(context, windows),
      blocks_(architecture.blocks()),
      work_(context, folder),
      logits_(folder / "logits", 0) {
  for (int block = 0; block < std::ssize(blocks_); ++block) {
    for (const Path& path : blocks_[block].paths) {
      for (const Branch& branch : path.branches(weights)) {
        for (const Stage& stage : branch.stages) {
          for (const Role role : stage.readers) block_of_[role] = block;
        }
      }
    }
  }
  block_of_[kHead] = static_cast<int>(blocks_.size());
  Tap untapped;
  run(weights, untapped, kStart, /*keep=*/true, [&](std::int64_t first, const Tensor& logits) {
    logits_.write(first * logits.size(1) * logits.element_size(), std::as_bytes(elements(logits)));
  });
  const auto end = std::chrono::steady_clock::now();
  for (const auto start : starts_)
    seconds_.push_back(std::chrono::duration<double>(end - start).count());
}

int Replay::block_of(Role role) const { return is_table(role) ? kStart : block_of_.at(role); }

void Replay::run(const Weights& weights, Tap& tap, int first, bool keep,
                 const LogitsVisitor& visit) {
  const Model model{context_, architecture_, weights};
  starts_ = {std::chrono::steady_clock::now()};
  Stream stream = first == kStart
                      ? start_stream(model, tokens_)
                      : Stream{work_.load(Kept::Stream, key(first), {tokens_.size(), -1}), sides_};
  for (std::size_t block = std::max(first, 0); block <= blocks_.size(); ++block) {
    if (keep) work_.save(Kept::Stream, key(block), stream.values);
    starts_.push_back(std::chrono::steady_clock::now());
    if (block < blocks_.size()) run_block(model, blocks_[block], tokens_, stream, tap);
  }
  if (keep) sides_ = stream.sides;
  const Tensor hidden = normed_stream(model, tokens_, stream.values, read_norm(model, kFinalNorm));
  const Tensor buffer = model.logits_buffer(tokens_.size());
  for (std::int64_t token = 0; token < tokens_.size(); token += buffer.size(0)) {
    const Tensor part = hidden.slice(0, token, token + buffer.size(0));
    const Tensor logits = buffer.narrow(0, 0, part.size(0));
    model.logits(tap.input(model.head(), part), logits);
    visit(token, to_host(logits));
  }
}

double Replay::kl(const Weights& changed, Tap& tap, int first, bool keep) {
  std::vector<double> at_token(tokens_.size());
  run(changed, tap, first, keep, [&](std::int64_t first_token, const Tensor& logits) {
    const std::int64_t width = logits.size(1);
    const std::span all = elements(logits);
    parallel_for(logits.size(0), [&](std::int64_t i) {
      std::vector<float> original(width);
      const std::span bytes = std::as_writable_bytes(std::span(original));
      logits_.read((first_token + i) * std::ssize(bytes), bytes);
      at_token[first_token + i] =
          kernels::compare_logits(original, all.subspan(i * width, width)).kl;
    });
  });
  const double sum = std::accumulate(at_token.begin(), at_token.end(), 0.0);
  if (!std::isfinite(sum)) return std::numeric_limits<double>::infinity();
  return std::max(sum, 0.0) / static_cast<double>(tokens_.size());
}

}  // namespace bitwright
