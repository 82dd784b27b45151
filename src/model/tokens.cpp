#include "model/tokens.h"

#include "base/parallel.h"
#include "base/spill.h"
#include "model/fused.h"
#include "model/machine.h"

namespace bitwright {
namespace {

// What a spilled tensor's storage holds.
struct Spilled {
  std::shared_ptr<Spill> spill;
  std::span<std::byte> memory;
};

void free_spilled(void* held) {
  const std::unique_ptr<Spilled> spilled(static_cast<Spilled*>(held));
  spilled->spill->free(spilled->memory);
}

}  // namespace

Tensor token_zeros(const Context& context, at::IntArrayRef sizes, at::ScalarType type) {
  const std::size_t bytes = c10::multiply_integers(sizes) * c10::elementSize(type);
  if (bytes > 0 && context.spills_to_host) {
    const at::Device gpu(context.device.name);
    const std::shared_ptr<void> memory = context.device.allocate_pageable(gpu.index(), bytes);
    return at::for_blob(memory.get(), sizes)
        .deleter([memory](void*) {})
        .options(on_device(context, type))
        .target_device(gpu)
        .make_tensor()
        .zero_();
  }
  if (bytes == 0 || !context.spill || context.device.is_gpu())
    return at::zeros(sizes, on_device(context, type));
  const std::span memory = context.spill->allocate(bytes);
  return at::for_blob(memory.data(), sizes)
      .context(new Spilled{context.spill, memory}, free_spilled)
      .options(type)
      .make_tensor();
}

void release_spilled(const Tensor& all) {
  if (const auto* spilled = all.storage().data_ptr().cast_context<Spilled>(free_spilled))
    spilled->spill->release();
}

void for_each_stretch(const Tensor& all,
                      const std::function<void(const Tensor&, std::int64_t)>& body) {
  const std::int64_t step = batch_tokens(!all.is_cpu());
  for (std::int64_t first = 0; first < all.size(0); first += step) {
    release_spilled(all);
    body(all.slice(0, first, first + step), first);
  }
}

void scale_tokens(const Tensor& all, const Tensor& factor) {
  for_each_stretch(all, [&](const Tensor& rows, std::int64_t) { rows.mul_(factor); });
}

Tensor token_lengths(const Tensor& all) {
  Tensor lengths = all.new_empty(all.size(0), at::kFloat);
  for_each_stretch(all, [&](const Tensor& rows, std::int64_t first) {
    lengths.narrow(0, first, rows.size(0)).copy_(at::linalg_vector_norm(rows, 2, 1));
  });
  return lengths;
}

Tensor Batch::take(const Tensor& all) const {
  release_spilled(all);
  return rows.defined() ? all.index_select(0, rows) : all.narrow(0, first, count);
}

std::vector<Tensor> Batch::take(const std::vector<Tensor>& several) const {
  std::vector<Tensor> parts = several;
  for (Tensor& part : parts) part = take(part);
  return parts;
}

Tensor Batch::take_weights(const Tensor& all) const {
  Tensor weights = take(all);
  weights.slice(0, count).zero_();
  return weights;
}

void Batch::add(const Tensor& all, const Tensor& values) const {
  const Tensor typed = values.to(all.dtype());
  if (rows.defined()) {
    release_spilled(all);
    all.index_add_(0, rows, typed);
  } else {
    take(all).add_(typed);
  }
}

void Batch::add_output(const Tensor& stream, const Tensor& output, double factor) const {
  if (!rows.defined()) return add_multiple(take(stream), factor, output);
  const Tensor wide = output.to(at::kFloat);
  if (!stream.is_cpu()) {
    stream.index_add_(0, rows, wide * gains.unsqueeze(1), factor);
    return;
  }
  // The CPU's index_add_ sorts or takes one row at a time; an expert's rows are distinct, so need
  // neither.
  release_spilled(stream);
  const std::int64_t width = stream.size(1);
  const std::span all = elements(stream);
  const std::span values = elements(wide);
  const std::span row = elements<std::int64_t>(rows);
  const std::span gain = elements(gains);
  constexpr std::int64_t kRowsInTask = 64;
  parallel_for_runs(count, kRowsInTask, [&](std::int64_t from, std::int64_t end) {
    for (std::int64_t i = from; i < end; ++i) {
      const std::span sum = all.subspan(row[i] * width, width);
      std::ranges::transform(sum, values.subspan(i * width, width), sum.begin(),
                             [c = gain[i] * static_cast<float>(factor)](float so_far, float y) {
                               return so_far + c * y;
                             });
    }
  });
}

// One of several runs of a text's windows; the text begins at place `start`. Ranks share the
// windows in an order that takes one from each run in turn, so that each gets some of every run.
struct Tokens::Pick {
  const Windows& text;
  Share share;
  std::int64_t start = 0;
  Share piece;
};

Tokens::Tokens(const Context& context, const Windows& text, Share share) {
  lay_out(context, {{text, share}});
}

Tokens::Tokens(const Context& context, const Windows& statistics, const Windows& held_out,
               Share share) {
  lay_out(context, {{statistics, share, 0, {0, 2}},
                    {statistics, share, 0, {1, 2}},
                    {held_out, share, statistics.tokens()}});
}

std::int64_t Tokens::start_of(Part part) const {
  const auto found = std::ranges::lower_bound(batches, part, {}, &Batch::part);
  return found == batches.end() ? size() : found->first;
}

void Tokens::lay_out(const Context& context, std::initializer_list<Pick> parts) {
  std::vector<std::int64_t> all_ids;
  std::vector<std::int64_t> numbers;
  std::vector<std::int64_t> all_places;
  for (const Pick& pick : parts) {
    const auto part = static_cast<Part>(&pick - parts.begin());
    const std::int64_t length = pick.text.length;
    const std::int64_t end =
        Share{pick.share.index + 1, pick.share.count}.first_of(pick.text.count());
    std::vector<std::int64_t> windows;
    for (std::int64_t turn = pick.share.first_of(pick.text.count()); turn < end; ++turn) {
      if (pick.piece.has(turn))
        windows.push_back(pick.piece.first_of(pick.text.count()) + turn / pick.piece.count);
    }
    for (auto own = windows.begin(), sequence_end = own; own != windows.end(); ++own) {
      const std::int64_t window = *own;
      const bool starts = own == sequence_end;
      if (starts) {
        sequence_end = std::find_if(own + 1, windows.end(), [&](std::int64_t later) {
          return !pick.text.continuing.contains(later);
        });
        const std::int64_t whole = (sequence_end - own) * length;
        if (batches.empty() || batches.back().part != part || batches.back().length != whole ||
            batches.back().count + whole > batch_tokens(context.device.is_gpu()))
          batches.push_back({.part = part, .length = whole, .first = std::ssize(all_ids)});
        batches.back().count += whole;
      }
      numbers.insert(numbers.end(), length, numbers.empty() ? 0 : numbers.back() + 1);
      for (std::int64_t place = window * length; place < (window + 1) * length; ++place) {
        all_ids.push_back(pick.text.ids[place]);
        all_places.push_back(pick.start + place);
      }
      // The rest of a sequence that was cut starts as the whole did, with BOS if there is one.
      std::int64_t head = window;
      while (starts && pick.text.continuing.contains(head)) --head;
      *(all_ids.end() - length) = pick.text.ids[head * length];
    }
  }
  ids = to_device(context, at::tensor(all_ids, at::kLong));
  sequences = to_device(context, at::tensor(numbers, at::kLong));
  places = at::tensor(all_places, at::kLong);
}

}  // namespace bitwright
