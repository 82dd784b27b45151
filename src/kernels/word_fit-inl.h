// Rounding one group to a codebook's words, with a row in each lane of a Vec. Like grid_fit-inl.h,
// this is included once for each SIMD target, and once in one_lane.h for the GPU.

using Octet = std::array<Vec, kOctet>;

// As WordProblem, for as many rows as a vector has lanes.
struct WordGroup {
  const float* weights;
  const float* pull;
  std::int64_t stride;  // of those two, from one column to the next
  MatrixView feedback;
  const float* pivots;
  Spelling spelling;
  int word_width;
};

// Where the minus signs are odd in number, turns the one that is cheapest to get wrong.
BITWRIGHT_LANES void make_signs_even(const Octet& x, const float* metric, Octet& signs) {
  Vec odd = splat(0);
  Vec least = hn::Inf(Tag());
  Vec cheapest = splat(0);
  for (int j = 0; j < kOctet; ++j) {
    odd = hn::Xor(odd, signs[j]);
    const Vec cost = hn::Mul(hn::Abs(x[j]), splat(metric[j]));
    cheapest = hn::IfThenElse(hn::Lt(cost, least), splat(static_cast<float>(j)), cheapest);
    least = hn::Min(cost, least);
  }
  for (int j = 0; j < kOctet; ++j) {
    const auto turns = hn::Eq(cheapest, splat(static_cast<float>(j)));
    signs[j] = hn::Xor(signs[j], hn::IfThenElseZero(turns, odd));
  }
}

// Replaces x with a word plus `shift`, and returns how far that is.
template <class NearestWord>
BITWRIGHT_LANES Vec round_shifted(const NearestWord& nearest_word, const float* metric, float shift,
                                  Octet& x) {
  const Octet aim = x;
  for (Vec& value : x) value = hn::Sub(value, splat(shift));
  nearest_word(metric, x.data());
  Vec distance = splat(0);
  for (int j = 0; j < kOctet; ++j) {
    x[j] = hn::Add(x[j], splat(shift));
    const Vec gap = hn::Sub(x[j], aim[j]);
    distance = hn::MulAdd(hn::Mul(gap, gap), splat(metric[j]), distance);
  }
  return distance;
}

// Replaces x with its levels. `nearest_word(metric, x)` does so for one word's digits.
template <class NearestWord>
BITWRIGHT_LANES void round_octet(const WordGroup& group, const NearestWord& nearest_word,
                                 const float* metric, float shift, Octet& x) {
  if (group.spelling == Spelling::GroupShift) {
    round_shifted(nearest_word, metric, shift, x);
    return;
  }
  if (group.spelling == Spelling::OctetShift) {
    Octet lower = x;
    const auto is_nearer = hn::Lt(round_shifted(nearest_word, metric, -shift, lower),
                                  round_shifted(nearest_word, metric, shift, x));
    for (int j = 0; j < kOctet; ++j) x[j] = hn::IfThenElse(is_nearer, lower[j], x[j]);
    return;
  }
  Octet signs;
  for (int j = 0; j < kOctet; ++j) signs[j] = hn::And(x[j], splat(-0.0F));
  if (group.spelling == Spelling::EvenSigns) make_signs_even(x, metric, signs);
  for (int j = 0; j < kOctet; ++j) x[j] = hn::Xor(x[j], signs[j]);
  for (int j = 0; j < kOctet; j += group.word_width) nearest_word(metric + j, &x[j]);
  for (int j = 0; j < kOctet; ++j) x[j] = hn::Xor(x[j], signs[j]);
}

// The diagonal of each octet's own quadratic form. The rest of it is left out of the search.
BITWRIGHT_LANES std::array<float, kWordGroup> metric_of(const MatrixView& feedback,
                                                        const float* pivots) {
  std::array<float, kWordGroup> metric{};
  for (std::int64_t j = 0; j < feedback.rows; ++j) {
    metric[j] += pivots[j];
    const float* shares = feedback.data + j * feedback.stride;
    for (std::int64_t l = j / kOctet * kOctet; l < j; ++l)
      metric[l] += pivots[j] * shares[l] * shares[l];
  }
  return metric;
}

template <class NearestWord>
BITWRIGHT_LANES Vec try_shift(const WordGroup& group, const NearestWord& nearest_word,
                              const float* metric, Vec scale, float shift, Vec* levels) {
  const auto fed = [&](Vec sum, std::int64_t j, std::int64_t first, std::int64_t end,
                       const Vec* values) BITWRIGHT_LANES_LAMBDA {
    const float* shares = group.feedback.data + j * group.feedback.stride;
    for (std::int64_t l = first; l < end; ++l)
      sum = hn::MulAdd(splat(shares[l]), values[l - first], sum);
    return sum;
  };
  const Vec per_step = inverse(scale);
  std::array<Vec, kWordGroup> errors;
  Vec cost = splat(0);
  for (std::int64_t first = 0; first < group.feedback.rows; first += kOctet) {
    Octet pull;
    Octet ideal;  // the errors that would leave r at 0
    Octet x;
    for (std::int64_t i = 0, j = first; i < kOctet; ++i, ++j) {
      pull[i] = fed(load(group.pull + j * group.stride), j, 0, first, errors.data());
      ideal[i] = hn::Neg(fed(pull[i], j, first, j, ideal.data()));
      x[i] = hn::Mul(hn::Sub(load(group.weights + j * group.stride), ideal[i]), per_step);
    }
    round_octet(group, nearest_word, metric + first, shift, x);
    for (std::int64_t i = 0, j = first; i < kOctet; ++i, ++j) {
      levels[j] = x[i];
      errors[j] = hn::NegMulAdd(x[i], scale, load(group.weights + j * group.stride));
      const Vec r = fed(hn::Add(pull[i], errors[j]), j, first, j, &errors[first]);
      cost = hn::MulAdd(hn::Mul(r, r), splat(group.pivots[j]), cost);
    }
  }
  return cost;
}

// Rounds the group under one scale, and returns the cost.
template <class NearestWord>
BITWRIGHT_LANES Vec try_scale(const WordGroup& group, const NearestWord& nearest_word,
                              const float* metric, Vec scale, Vec* levels) {
  const Vec cost = try_shift(group, nearest_word, metric, scale, kWordShift, levels);
  if (group.spelling != Spelling::GroupShift) return cost;
  std::array<Vec, kWordGroup> lower;
  const Vec other = try_shift(group, nearest_word, metric, scale, -kWordShift, lower.data());
  for (std::int64_t j = 0; j < group.feedback.rows; ++j)
    levels[j] = hn::IfThenElse(hn::Lt(other, cost), lower[j], levels[j]);
  return hn::Min(cost, other);
}

#undef BITWRIGHT_LANES
#undef BITWRIGHT_LANES_LAMBDA
