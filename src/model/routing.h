#pragma once

#include "model/stream.h"

namespace bitwright {

/// Which tokens pass through each branch of a path: all of them, unless it is a routed expert.
class Routing {
 public:
  /// `normed` is `stream` after the path's norm. A `fold` that this norm carries is undone in a
  /// router that reads it.
  Routing(const Model& model, const Path& path, const Tokens& tokens, const Tensor& stream,
          const Tensor& normed, const Tensor& fold = {});

  /// With the fold undone.
  [[nodiscard]] const Tensor& router() const { return router_; }

  [[nodiscard]] std::vector<Batch> batches(const Branch& branch) const;

  /// Notes the gradient at each gain of a routed batch.
  void add_gain_gradient(const Batch& batch, const Tensor& gradient);

  /// Adds what flows back through the router to the gradient at the normed stream or, if the router
  /// has its own norm, at the stream.
  void add_router_gradient(const Tensor& at_normed, const Tensor& at_stream) const;

 private:
  struct Choice {
    Tensor experts;  // int64 [tokens, used]
    Tensor gains;    // float32 [tokens, used]
  };

  [[nodiscard]] Choice choose(const Tensor& x) const;

  const Model& model_;
  Experts experts_;
  const Tokens& tokens_;
  Tensor router_;
  Tensor bias_;
  Tensor scales_;
  Tensor norm_;  // the router's own
  Tensor input_;
  Tensor gains_;           // [tokens x used]: one slot for each choice
  Tensor gain_gradients_;  // the same
  std::vector<std::map<Part, std::vector<std::int64_t>>> slots_;  // by expert and part
};

}  // namespace bitwright
