#include "model/matmul.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

namespace bitwright {
namespace {

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  usage.ru_maxrss /= 1024;
#endif
  return static_cast<double>(usage.ru_maxrss) / 1000;
}

// Each expert draws another number of tokens, and oneDNN compiles a product for each. The sizes
// fall, since ever larger outputs would leave holes in the heap that no later one fits.
TEST(Products, OfEverOtherSizesTakeNoMoreMemory) {
  const Tensor x = at::ones({1200, 256});
  const Tensor weights = at::ones({256, 256});
  const auto multiply = [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t rows = first; rows > end; --rows)
      ASSERT_EQ(product(x.narrow(0, 0, rows), weights)[-1][-1].item<float>(), 256);
  };
  const double start = peak_megabytes();
  multiply(1200, 800);
  const double early = peak_megabytes();
  multiply(800, 0);
  EXPECT_LT(peak_megabytes() - early, 20 + (early - start) / 2);
}

}  // namespace
}  // namespace bitwright
