#include "distil/teacher.h"

#include <gtest/gtest.h>

namespace bitwright {
namespace {

TEST(Marks, AgreeWithAutograd) {
  at::manual_seed(1);
  for (const double cap : {0.0, 3.0}) {
    Architecture architecture;
    architecture.logits_divisor = 2;
    architecture.logits_cap = cap;
    const Windows text{.length = 7, .ids = std::vector<std::int32_t>(7)};
    const Lesson lesson{.tokens = Tokens(Context(), text),
                        .log_p = at::randn({7, 40}).log_softmax(1)};
    const Tensor rows = at::randn({40, 16});
    const Tensor hidden = at::randn({7, 16}).requires_grad_();

    Tensor logits = hidden.mm(rows.t()) / 2;
    if (cap > 0) logits = (logits / cap).tanh() * cap;
    const Tensor kl = at::kl_div(logits.log_softmax(1), lesson.log_p, at::Reduction::Sum, true) / 7;
    const Marks marks = mark(architecture, lesson, hidden.detach(), rows);
    EXPECT_NEAR(marks.kl, kl.item<double>(), 1e-5);
    EXPECT_TRUE(marks.at_hidden.allclose(torch::autograd::grad({kl}, {hidden})[0], 1e-4, 1e-6));
  }
}

}  // namespace
}  // namespace bitwright
