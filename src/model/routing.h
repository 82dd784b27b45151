#pragma once

#include "model/block.h"
#include "model/model.h"
#include "model/tokens.h"

namespace bitwright {

/// Which tokens pass through each branch of a block: all of them, unless it is a routed expert.
class Routing {
 public:
  /// `normed` is the block's normed stream. A `fold` that its norm carries is undone in the router.
  Routing(const Model& model, const Block& block, const Tokens& tokens, const Tensor& normed,
          const Tensor& fold = {});

  [[nodiscard]] std::vector<Batch> batches(const Branch& branch) const;

  /// Notes the gradient at each gain of a routed batch.
  void add_gain_gradient(const Batch& batch, const Tensor& gradient);

  /// Adds what flows back through the router to the gradient at the normed stream.
  void add_router_gradient(const Tensor& normed, const Tensor& at_normed) const;

 private:
  struct Choice {
    Tensor experts;  // int64 [tokens, used]
    Tensor gains;    // float32 [tokens, used]
  };

  [[nodiscard]] Choice choose(const Tensor& x) const;

  const Experts& experts_;
  const Tokens& tokens_;
  Tensor router_;
  Tensor bias_;
  Tensor gains_;           // [tokens x used]: one slot for each choice
  Tensor gain_gradients_;  // the same
  std::vector<std::vector<std::vector<std::int64_t>>> slots_;  // by expert and part
};

}  // namespace bitwright
