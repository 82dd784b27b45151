#include "round/method.h"

namespace bitwright {

Method method_for(Effort effort) {
  if (effort == Effort::Fast) {
    return {.statistics_tokens = 4096,
            .check_tokens = 2048,
            .replay_tokens = 512,
            .orders = 2,
            .sampled_rows = 64,
            .row_block = 256,
            .fold = true,
            .upstream = true,
            .refit = false};
  }
  Method method{.statistics_tokens = 16384,
                .check_tokens = 4096,
                .replay_tokens = 1024,
                .orders = 4,
                .sampled_rows = 128,
                .row_block = 512,
                .grid_tries = 7,
                .fold = true,
                .upstream = true,
                .refit = true};
  if (effort == Effort::Max) {
    method.statistics_tokens = 98304;
    method.sampled_rows = 256;
    method.grid_tries = 9;
  }
  return method;
}

}  // namespace bitwright
