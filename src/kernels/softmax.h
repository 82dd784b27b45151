#pragma once

#include <span>

namespace bitwright::kernels {

/// Replaces x by softmax(scale x), for a positive scale. Returns log sum exp(scale x).
double softmax(std::span<float> x, float scale);

/// Two rows of logits, compared as distributions p and q.
struct Comparison {
  double kl = 0;       ///< sum p log(p / q)
  double overlap = 0;  ///< sum min(p, q)
  double log_sum_p = 0;
  double log_sum_q = 0;
  bool same_top = false;
};

Comparison compare_logits(std::span<const float> p, std::span<const float> q);

}  // namespace bitwright::kernels
