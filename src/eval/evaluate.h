#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <vector>

#include "base/context.h"
#include "base/progress.h"
#include "base/windows.h"
#include "codec/codec.h"
#include "source/source.h"

namespace bitwright {

/// A model to compare with its source.
struct Candidate {
  const Weights* weights = nullptr;
  std::map<Role, InputRounding> inputs;
  bool half = false;           ///< its runtime holds activations in FP16
  std::set<Role> half_inputs;  ///< or those that these matrices read
};

/// A candidate's runtime would compute infinities or NaNs. Running again would not help.
class NotFinite : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// How far a candidate's next-token distribution q is from the source's p, over all positions.
struct Divergence {
  double kl = 0;
  double kl_error = 0;  ///< the standard error of `kl`
  double kl_p99 = 0;
  double top1 = 0;  ///< how often both pick the same token
  double ear = 0;   ///< the mean of sum min(p, q)
  double perplexity = 0;
  double source_perplexity = 0;
  double kl_second_half = 0;  ///< of each window, where llama-perplexity looks
  std::map<std::string, double> kl_by_kind;
};

struct Fidelity {
  double hidden_error = 0;               ///< error energy over energy, of the last hidden state
  std::optional<Divergence> divergence;  ///< absent if the model has no head
};

/// How products are taken. Where the CPU multiplies integers faster than floats, Quick ones are off
/// by 2e-4, which is far below the error of weights of up to six bits.
enum class Products : std::uint8_t { Exact, Quick };

/// Runs the source and each candidate, with activations in float32. Throws NotFinite.
std::vector<Fidelity> evaluate(const Context& context, const Source& source,
                               std::span<const Candidate> candidates, const Windows& windows,
                               Progress& progress, Products products = Products::Exact);

/// On the CPU: [tokens, vocabulary] in float32; the last hidden state if the model has no head.
std::vector<float> compute_logits(const Architecture& architecture, const Candidate& model,
                                  const Windows& windows);

}  // namespace bitwright
