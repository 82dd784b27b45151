#include "round/method.h"

#include "round/tune.h"

namespace bitwright {

Method method_for(Effort effort) {
  if (effort == Effort::Fast) {
    return {.statistics_tokens = 4096,
            .scoring_tokens = 2048,
            .check_tokens = 2048,
            .sampled_rows = static_cast<int>(tune("ROWS", 64)),
            .row_block = static_cast<int>(tune("BLOCK", 256)),
            .fold = true,
            .upstream = tune("UP", 1) != 0,
            .refit = tune("REFIT", 0) != 0};
  }
  return {.statistics_tokens = 16384,
          .scoring_tokens = 8192,
          .check_tokens = 4096,
          .sampled_rows = static_cast<int>(tune("ROWS", 128)),
          .row_block = static_cast<int>(tune("BLOCK", 512)),
          .fold = true,
          .upstream = tune("UP", 1) != 0,
          .refit = tune("REFIT", 1) != 0};
}

}  // namespace bitwright
