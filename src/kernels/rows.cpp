#include "kernels/rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include "kernels/exp-inl.h"
#include "kernels/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitwright::kernels::HWY_NAMESPACE {

constexpr std::int64_t kValuesInTask = 1 << 15;

template <class Body>
void for_each_row(std::int64_t rows, std::int64_t width, Body body) {
  const std::int64_t step = std::max<std::int64_t>(1, kValuesInTask / width);
  parallel_for((rows + step - 1) / step, [&](std::int64_t task) HWY_ATTR {
    for (std::int64_t row = task * step; row < std::min(rows, (task + 1) * step); ++row) body(row);
  });
}

template <class Body>
void for_each_place_of_all(std::int64_t size, Body body) {
  parallel_for((size + kValuesInTask - 1) / kValuesInTask, [&](std::int64_t task) HWY_ATTR {
    const std::int64_t first = task * kValuesInTask;
    for_each_place(std::min(kValuesInTask, size - first), [&](auto at) HWY_ATTR {
      at.first += first;
      body(at);
    });
  });
}

template <class Stored>
HWY_INLINE Stored* typed_like(const Stored* /*other*/, Values values) {
  return static_cast<Stored*>(values.data);
}

template <class Term>
HWY_INLINE float mean_over(std::int64_t width, Term term) {
  Vec sum = splat(0);
  for_each_place(width, [&](auto at) HWY_ATTR { sum = hn::Add(sum, term(at)); });
  return hn::ReduceSum(Tag(), sum) / static_cast<float>(width);
}

template <class Stored>
HWY_INLINE float inverse_rms(const RmsNorm& norm, const Stored* x) {
  const auto square = [&](auto at) HWY_ATTR { return hn::Mul(at.read(x), at.read(x)); };
  return 1 / std::sqrt(mean_over(std::ssize(norm.weight), square) + norm.epsilon);
}

void norm_forward(const RmsNorm& norm, std::int64_t rows, Values all_x, Values all_y) {
  const std::int64_t width = std::ssize(norm.weight);
  for_each_row(rows, width, [&](std::int64_t row) HWY_ATTR {
    with_type(all_x.from(row * width), [&](const auto* x) HWY_ATTR {
      const Vec r = splat(inverse_rms(norm, x));
      with_type(all_y.from(row * width), [&](auto* y) HWY_ATTR {
        for_each_place(width, [&](auto at) HWY_ATTR {
          at.write(hn::Mul(hn::Mul(at.read(x), r), at.read(norm.weight.data())), y);
        });
      });
    });
  });
}

template <class Input, class Gradient>
HWY_INLINE void norm_backward_row(const RmsNorm& norm, const Input* x, const Gradient* at_y,
                                  float* sum) {
  const std::int64_t width = std::ssize(norm.weight);
  const float r = inverse_rms(norm, x);
  const auto u = [&](auto at)
                     HWY_ATTR { return hn::Mul(at.read(at_y), at.read(norm.weight.data())); };
  const float along =
      mean_over(width, [&](auto at) HWY_ATTR { return hn::Mul(at.read(x), u(at)); }) * r * r * r;
  for_each_place(width, [&](auto at) HWY_ATTR {
    at.write(hn::NegMulAdd(at.read(x), splat(along), hn::MulAdd(u(at), splat(r), at.read(sum))),
             sum);
  });
}

void norm_backward(const RmsNorm& norm, std::int64_t rows, Values all_x, Values at_all,
                   float* sum) {
  const std::int64_t width = std::ssize(norm.weight);
  for_each_row(rows, width, [&](std::int64_t row) HWY_ATTR {
    with_type(all_x.from(row * width), [&](const auto* x) HWY_ATTR {
      with_type(at_all.from(row * width), [&](const auto* at_y) HWY_ATTR {
        norm_backward_row(norm, x, at_y, sum + row * width);
      });
    });
  });
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp_of(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(small, splat(1)));
}

void gate_forward(std::int64_t size, Values gates, Values up, Values y) {
  with_type(gates, [&](const auto* gate) HWY_ATTR {
    for_each_place_of_all(size, [=](auto at) HWY_ATTR {
      const Vec g = at.read(gate);
      at.write(hn::Mul(hn::Mul(g, sigmoid(g)), at.read(typed_like(gate, up))), typed_like(gate, y));
    });
  });
}

// With s = sigmoid(g), silu'(g) = s + g s (1 - s).
void gate_backward(std::int64_t size, Values gates, Values up, Values at_y, Values at_gate,
                   Values at_up) {
  with_type(gates, [&](const auto* gate) HWY_ATTR {
    for_each_place_of_all(size, [=](auto at) HWY_ATTR {
      const Vec s = sigmoid(at.read(gate));
      const Vec silu = hn::Mul(at.read(gate), s);
      const Vec dy = at.read(typed_like(gate, at_y));
      const Vec slope = hn::MulAdd(silu, hn::Sub(splat(1), s), s);
      at.write(hn::Mul(hn::Mul(dy, slope), at.read(typed_like(gate, up))),
               typed_like(gate, at_gate));
      at.write(hn::Mul(dy, silu), typed_like(gate, at_up));
    });
  });
}

template <class Stored>
HWY_INLINE void turn_head(const Turns& turns, std::int64_t position, const Stored* x, Stored* y) {
  const std::int64_t pairs = turns.pairs;
  for_each_place(pairs, [&](auto at) HWY_ATTR {
    const Vec cos = at.read(turns.cos + position * pairs);
    const Vec sin = at.read(turns.sin + position * pairs);
    const Vec first = at.read(x);
    const Vec second = at.read(x + pairs);
    at.write(hn::NegMulAdd(second, sin, hn::Mul(first, cos)), y);
    at.write(hn::MulAdd(first, sin, hn::Mul(second, cos)), y + pairs);
  });
  std::copy(x + 2 * pairs, x + turns.width, y + 2 * pairs);
}

void turn(const Turns& turns, std::int64_t tokens, Values all_x, Values all_y) {
  with_type(all_x, [&](const auto* x) HWY_ATTR {
    for_each_row(tokens, turns.heads * turns.width, [&](std::int64_t token) HWY_ATTR {
      for (std::int64_t head = 0; head < turns.heads; ++head) {
        const std::int64_t first = (token * turns.heads + head) * turns.width;
        turn_head(turns, token % turns.positions, x + first, typed_like(x, all_y) + first);
      }
    });
  });
}

void scale(std::span<const float> factors, std::int64_t width, Values all_x, Values all_y) {
  with_type(all_x, [&](const auto* x) HWY_ATTR {
    for_each_row(std::ssize(factors), width, [&](std::int64_t row) HWY_ATTR {
      const Vec factor = splat(factors[row]);
      const auto* from = x + row * width;
      auto* to = typed_like(x, all_y) + row * width;
      for_each_place(width,
                     [&](auto at) HWY_ATTR { at.write(hn::Mul(at.read(from), factor), to); });
    });
  });
}

void to_eight_bits(std::int64_t size, std::int64_t block, Values all_x, Values all_y) {
  with_type(all_x, [&](const auto* x) HWY_ATTR {
    for_each_row(size / block, block, [&](std::int64_t row) HWY_ATTR {
      const auto* from = x + row * block;
      auto* to = typed_like(x, all_y) + row * block;
      Vec top = splat(0);
      for_each_place(block, [&](auto at) HWY_ATTR { top = hn::Max(top, hn::Abs(at.read(from))); });
      const Vec step = hn::Div(hn::MaxOfLanes(Tag(), top), splat(127));
      const Vec per_step = inverse(step);
      for_each_place(block, [&](auto at) HWY_ATTR {
        at.write(hn::Mul(hn::Round(hn::Mul(at.read(from), per_step)), step), to);
      });
    });
  });
}

// Pairs that lie within one vector meet through a shuffle.
void butterflies(std::span<float> values, std::int64_t block) {
  const hn::RebindToSigned<Tag> ints;
  const std::int64_t lanes = lane_count();
  for_each_row(std::ssize(values) / block, block, [&](std::int64_t row) HWY_ATTR {
    float* x = &values[row * block];
    const Vec norm = splat(1 / std::sqrt(static_cast<float>(block)));
    for (std::int64_t i = 0; i < block; i += lanes) {
      Vec own = hn::Mul(load(x + i), norm);
      for (int span = 1; span < lanes; span *= 2) {
        const auto bit = hn::Set(ints, span);
        const auto partners = hn::IndicesFromVec(Tag(), hn::Xor(hn::Iota(ints, 0), bit));
        const auto is_second = hn::RebindMask(Tag(), hn::TestBit(hn::Iota(ints, 0), bit));
        own = hn::Add(hn::TableLookupLanes(own, partners),
                      hn::IfThenElse(is_second, hn::Neg(own), own));
      }
      store(own, x + i);
    }
    for (std::int64_t span = lanes; span < block; span *= 2) {
      for (std::int64_t i = 0; i < block; i += lanes) {
        if ((i & span) != 0) continue;
        const Vec first = load(x + i);
        const Vec second = load(x + i + span);
        store(hn::Add(first, second), x + i);
        store(hn::Sub(first, second), x + i + span);
      }
    }
  });
}

void accumulate(std::span<float> sum, float factor, Values all_x) {
  with_type(all_x, [&](const auto* x) HWY_ATTR {
    for_each_place_of_all(std::ssize(sum), [=](auto at) HWY_ATTR {
      at.write(hn::MulAdd(at.read(x), splat(factor), at.read(sum.data())), sum.data());
    });
  });
}

// Magnitudes order as their bits do, with NaN last.
float magnitude(std::int64_t size, Values all_x) {
  const hn::RebindToSigned<Tag> ints;
  std::vector<std::int32_t> tops(size / kValuesInTask + 1);
  parallel_for(std::ssize(tops), [&](std::int64_t task) HWY_ATTR {
    const std::int64_t first = task * kValuesInTask;
    with_type(all_x.from(first), [&](const auto* x) HWY_ATTR {
      auto top = hn::Zero(ints);
      for_each_place(std::min(kValuesInTask, size - first), [&](auto at) HWY_ATTR {
        top = hn::Max(top, hn::BitCast(ints, hn::Abs(at.read(x))));
      });
      tops[task] = hn::ReduceMax(ints, top);
    });
  });
  return std::bit_cast<float>(std::ranges::max(tops));
}

}  // namespace bitwright::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright::kernels {

HWY_EXPORT(norm_forward);
HWY_EXPORT(norm_backward);
HWY_EXPORT(gate_forward);
HWY_EXPORT(gate_backward);
HWY_EXPORT(turn);
HWY_EXPORT(scale);
HWY_EXPORT(to_eight_bits);
HWY_EXPORT(butterflies);
HWY_EXPORT(accumulate);
HWY_EXPORT(magnitude);

void normalize_rows(const RmsNorm& norm, std::int64_t rows, Values x, Values y) {
  HWY_DYNAMIC_DISPATCH(norm_forward)(norm, rows, x, y);
}

void add_norm_gradient(const RmsNorm& norm, std::int64_t rows, Values x, Values at_y, float* sum) {
  HWY_DYNAMIC_DISPATCH(norm_backward)(norm, rows, x, at_y, sum);
}

void swiglu(std::int64_t size, Values gate, Values up, Values y) {
  HWY_DYNAMIC_DISPATCH(gate_forward)(size, gate, up, y);
}

void swiglu_gradient(std::int64_t size, Values gate, Values up, Values at_y, Values at_gate,
                     Values at_up) {
  HWY_DYNAMIC_DISPATCH(gate_backward)(size, gate, up, at_y, at_gate, at_up);
}

void turn_heads(const Turns& turns, std::int64_t tokens, Values x, Values y) {
  HWY_DYNAMIC_DISPATCH(turn)(turns, tokens, x, y);
}

void scale_rows(std::span<const float> factors, std::int64_t width, Values x, Values y) {
  HWY_DYNAMIC_DISPATCH(scale)(factors, width, x, y);
}

void round_blocks(std::int64_t size, std::int64_t block, Values x, Values y) {
  HWY_DYNAMIC_DISPATCH(to_eight_bits)(size, block, x, y);
}

void hadamard(std::span<float> values, std::int64_t block) {
  HWY_DYNAMIC_DISPATCH(butterflies)(values, block);
}

void add_multiple(std::span<float> sum, float factor, Values x) {
  HWY_DYNAMIC_DISPATCH(accumulate)(sum, factor, x);
}

float largest_magnitude(std::int64_t size, Values x) {
  return HWY_DYNAMIC_DISPATCH(magnitude)(size, x);
}

}  // namespace bitwright::kernels
#endif
