#include "model/tokens.h"

#include <gmock/gmock.h>

namespace bitwright {
namespace {

// The length and the count of each batch.
std::vector<std::pair<int, int>> batches_of(const Tokens& tokens) {
  std::vector<std::pair<int, int>> sizes;
  sizes.reserve(tokens.batches.size());
  for (const Batch& batch : tokens.batches) sizes.emplace_back(batch.length, batch.count);
  return sizes;
}

TEST(Tokens, JoinWindowsThatContinueWithinAPartAndARank) {
  const Context context;
  const Windows text{.length = 16, .ids = std::vector<std::int32_t>(128), .continuing = {3, 4, 5}};
  using Sizes = std::vector<std::pair<int, int>>;
  EXPECT_EQ(batches_of(Tokens(context, text)), (Sizes{{16, 32}, {64, 64}, {16, 32}}));
  EXPECT_EQ(batches_of(Tokens(context, text, Share{1, 2})), (Sizes{{32, 32}, {16, 32}}));
  EXPECT_EQ(batches_of(Tokens(context, text, {}, {})),
            (Sizes{{16, 32}, {32, 32}, {32, 32}, {16, 32}}));
}

}  // namespace
}  // namespace bitwright
