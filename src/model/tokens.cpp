#include "model/tokens.h"

#include "base/parallel.h"
#include "base/spill.h"

namespace bitwright {
namespace {

// Enough that packing a weight matrix is a small part of multiplying by it.
constexpr std::int64_t kBatchTokens = 1024;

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
  for (std::int64_t first = 0; first < all.size(0); first += kBatchTokens) {
    release_spilled(all);
    body(all.slice(0, first, first + kBatchTokens), first);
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
  const Tensor wide = output.to(at::kFloat);
  if (!rows.defined()) {
    take(stream).add_(wide, factor);
    return;
  }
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
  parallel_for((count + kRowsInTask - 1) / kRowsInTask, [&](std::int64_t task) {
    for (std::int64_t i = task * kRowsInTask; i < std::min(count, (task + 1) * kRowsInTask); ++i) {
      const std::span sum = all.subspan(row[i] * width, width);
      std::ranges::transform(sum, values.subspan(i * width, width), sum.begin(),
                             [c = gain[i] * static_cast<float>(factor)](float so_far, float y) {
                               return so_far + c * y;
                             });
    }
  });
}

Tokens::Tokens(const Context& context, std::initializer_list<const Windows*> parts, Share share) {
  std::vector<std::int64_t> all_ids;
  std::vector<std::int64_t> numbers;
  std::vector<std::int64_t> all_places;
  std::int64_t before = 0;
  int part = 0;
  for (const Windows* whole : parts) {
    const Windows own = share.of(*whole);
    const std::int64_t length = std::max<std::int64_t>(1, own.length);
    const std::int64_t step = std::max<std::int64_t>(1, kBatchTokens / length) * length;
    for (std::int64_t first = 0; first < own.tokens(); first += step) {
      batches.push_back({.part = part,
                         .length = length,
                         .first = std::ssize(all_ids) + first,
                         .count = std::min(step, own.tokens() - first)});
    }
    const std::int64_t next = numbers.empty() ? 0 : numbers.back() + 1;
    const std::int64_t start = before + share.first_of(whole->count()) * length;
    for (std::int64_t t = 0; t < own.tokens(); ++t) {
      numbers.push_back(next + t / length);
      all_places.push_back(start + t);
    }
    all_ids.insert(all_ids.end(), own.ids.begin(), own.ids.end());
    before += whole->tokens();
    ++part;
  }
  ids = to_device(context, at::tensor(all_ids, at::kLong));
  sequences = to_device(context, at::tensor(numbers, at::kLong));
  places = at::tensor(all_places, at::kLong);
}

}  // namespace bitwright
