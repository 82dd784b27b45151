#pragma once

#include "codec/codec.h"
#include "model/tokens.h"
#include "round/round_model.h"

namespace bitwright {

/// Some inputs of one stage of an expert, on which to compare its rounding with plain rounding.
class ExpertSample {
 public:
  /// Keeps the first tokens of each part of the text: calibration, then held out.
  void offer(const Batch& batch, const Tensor& inputs);

  /// Adds the output errors of `shipped`, and of plain rounding, against the `target` of both.
  void compare(const Codec& codec, const Tensor& target, const Tensor& fold, const Tensor& shipped,
               ExpertErrors& calibration, ExpertErrors& held_out) const;

 private:
  std::array<Tensor, 2> inputs_;
};

}  // namespace bitwright
