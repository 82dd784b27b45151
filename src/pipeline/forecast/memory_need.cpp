#include "pipeline/forecast/memory_need.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/memory.h"
#include "distil/distil.h"
#include "model/machine.h"
#include "plan/budget.h"

// Each term counts the tensors that are alive at a stage's worst moment, so it must follow the code
// of that stage. tests/oracle/test_memory.py holds the sum against measured peaks.
namespace bitwright {
namespace {

constexpr double kMegabyte = 1e6;
#ifdef BITWRIGHT_PYTORCH
constexpr double kProgram = 260 * kMegabyte;  // PyTorch's own LibTorch is larger
#else
constexpr double kProgram = 145 * kMegabyte;  // with its libraries loaded
#endif
constexpr double kPassCode = 50 * kMegabyte;        // their pages that passes touch
constexpr double kProductCode = 80 * kMegabyte;     // compiled for each size
constexpr double kExpertCode = 110 * kMegabyte;     // products for each size of an expert's batch
constexpr double kGpuLibraries = 3000 * kMegabyte;  // an allowance, which has not been measured
constexpr double kMessageBuffers = 48 * kMegabyte;
constexpr double kKeptHeap = 260 * kMegabyte;     // see tune_allocator
constexpr double kMappedAround = 20 * kMegabyte;  // of files, beside the pages that are read
constexpr double kSlab = 4 << 20;                 // weights of a table that are read at once
constexpr double kForEachToken = 900;  // labels, ids and weights, which are never spilled
constexpr double kMargin = 1.06;

// The most sums that a block holds apart from the stream.
double most_sums(const Architecture& model) {
  std::size_t most = 0;
  for (const Block& block : model.blocks())
    most = std::max(most, model.sums_apart(block) ? block.paths.size() : 0);
  return static_cast<double>(most);
}

class Footprint {
 public:
  Footprint(const Context& context, const Source& source, const Workload& load, bool frugal)
      : context_(context),
        source_(source),
        load_(load),
        frugal_(frugal),
        branches_(branch_sizes(source)) {}

  [[nodiscard]] double peak() const {
    double most = load_.roundings > 0 ? data_free() + tower() : 0;
    const double resident = frugal_ ? 0 : 1;
    if (load_.statistics > 0) most = std::max(most, measuring() + resident * measured_tokens());
    if (load_.calibrates) most = std::max(most, rounding() + resident * rounded_tokens());
    if (load_.distilled > 0) most = std::max(most, distilling() + resident * distilled_tokens());
    const auto checked = static_cast<double>(std::max(load_.check, load_.replay));
    if (checked > 0) most = std::max(most, checking(checked));
    return kMargin *
           (fixed() + most + (load_.statistics > 0 || checked > 0 ? mixing_streams() : 0));
  }

  [[nodiscard]] double spilled() const {
    return frugal_ ? std::max(measured_tokens(), load_.calibrates ? rounded_tokens() : 0) : 0;
  }

 private:
  [[nodiscard]] double fixed() const {
    constexpr double kForEachTensor = 2200;  // names, roles, places and the record
    constexpr double kForEachWord = 500;     // the tokenizer, while its JSON is parsed
    const bool runs = load_.statistics + load_.check > 0;
    const double compiled = kProductCode + (model_.experts.count > 0 ? kExpertCode : 0);
    const double passes =
        kPassCode + (compiles_products(context_.device) ? compiled : 0) + (frugal_ ? 0 : kKeptHeap);
    return kProgram + kMappedAround + (runs ? passes : 0) +
           (context_.device.is_gpu() ? kGpuLibraries : 0) +
           kForEachTensor * static_cast<double>(source_.tensors().size()) +
           (runs || load_.stores_words ? kForEachWord * vocabulary_ : 0) +
           kForEachToken * static_cast<double>(load_.statistics + load_.scoring);
  }

  // Each thread's piece as mapped, read, rounded, decoded and stored, and the holes that those
  // leave.
  [[nodiscard]] double data_free() const {
    double widest = hidden_;
    for (const BranchSize& branch : branches_) widest = std::max(widest, branch.stages.back().cols);
    const double piece = std::max(128 * widest, 0x1p18);
    return load_.calibrates ? 0 : threads_ * piece * (load_.floats ? 22 : 15);
  }

  [[nodiscard]] double tower() const {
    std::int64_t most = 0;
    for (const TowerTensor& tensor : source_.tower())
      most = std::max(most, tensor.stored->elements());
    return 12 * static_cast<double>(most);
  }

  // A branch's weights in float32, and again in the type of products if that is narrower.
  [[nodiscard]] double loaded(const BranchSize& branch) const {
    return branch.weights() * (fast_ == 4 ? 4 : 6);
  }

  [[nodiscard]] double batch_tokens() const {
    return std::max(1024.0, static_cast<double>(load_.window));
  }

  // What the mixer states for a pass with a gradient; one without holds under half of that.
  [[nodiscard]] double mixing(const BranchSize& branch, double value_bytes) const {
    return batch_tokens() * (value_bytes * static_cast<double>(branch.work.values) +
                             4 * static_cast<double>(branch.work.floats));
  }

  // The mixes of several streams, and an n-gram memory, in float32.
  [[nodiscard]] double mixing_streams() const {
    if (model_.streams == 1) return 0;
    return 4 * stream_ *
           (24 * batch_tokens() + 2 * hidden_ + 4 * static_cast<double>(model_.mix_rank));
  }

  // One copy of a batch's inputs and outputs in every stage.
  [[nodiscard]] double batch(const BranchSize& branch, double value_bytes) const {
    double width = 0;
    for (const StageSize& stage : branch.stages) width += stage.rows + stage.cols;
    return batch_tokens() * width * value_bytes;
  }

  // Each thread's strip of attention scores, for all the query heads of one key head. Products pack
  // a copy, and the heap keeps the holes that shorter strips left.
  [[nodiscard]] double scores(const BranchSize& branch, double score_bytes) const {
    const std::int64_t heads = branch.work.heads;
    const std::int64_t key_heads = branch.work.key_heads;
    if (heads == 0) return 0;
    const std::int64_t group = heads / key_heads;
    const auto window = static_cast<double>(load_.window);
    const double strips =
        static_cast<double>(key_heads) * std::max(1.0, 1024 / std::max(window, 1.0));
    return std::min(threads_, strips) * static_cast<double>(kStripPositions * group) * window *
           score_bytes;
  }

  [[nodiscard]] double pooled(const BranchSize& branch) const {
    return branch.routed ? 8 * hidden_ * hidden_ : 0;
  }

  [[nodiscard]] double measuring() const {
    const double table_width = std::max(hidden_, layer_inputs_);
    const double sampled =
        std::min(vocabulary_, 16 * static_cast<double>(load_.method.sampled_rows));
    double most = 12 * table_width * table_width +
                  4 * sampled * table_width * (static_cast<double>(load_.menu) + 3) + 16 * kSlab;
    for (const BranchSize& branch : branches_) {
      double sums = pooled(branch);  // H and the blocks of G, of every stage
      double factoring = 0;          // a copy of one H, its factor, and a matrix's squares
      for (const StageSize& stage : branch.stages) {
        sums += 4 * stage.cols * stage.cols +
                4 * stage.rows * static_cast<double>(load_.method.row_block);
        factoring =
            std::max(factoring, 8 * stage.cols * stage.cols + 4 * stage.most_rows * stage.cols);
      }
      most = std::max(most, loaded(branch) + sums +
                                std::max(factoring, mixing(branch, fast_) + scores(branch, 20)));
    }
    return most;
  }

  [[nodiscard]] double rounding() const {
    const double table_width = std::max(hidden_, layer_inputs_);
    const double factors = load_.codebooks ? 12 : 8;  // with H
    double most = (8 + factors) * table_width * table_width + 32 * kSlab;
    for (const BranchSize& branch : branches_) {
      double held = loaded(branch) + pooled(branch);
      for (const StageSize& stage : branch.stages) {
        const bool writes = &stage == &branch.stages.back();
        const double cross = 4 * stage.cols * (writes && !branch.routed ? stage.rows : stage.cols);
        const double matrix = stage.most_rows * stage.cols;
        // The targets; one matrix as codes, decoded, and narrowed for products; tiles' errors.
        const double encoding =
            4 * stage.weights() + 9 * matrix +
            4 * threads_ * stage.cols * static_cast<double>(load_.method.row_block);
        most = std::max(
            most, held + factors * stage.cols * stage.cols + cross +
                      std::max({encoding, 2 * cross,
                                std::max(2 * batch(branch, fast_), mixing(branch, fast_) / 2) +
                                    scores(branch, 10)}));
        held += fast_ * stage.weights();
      }
    }
    return most;
  }

  // The teacher's state for every token is held beside one lesson's logits, or a branch's
  // gradients.
  [[nodiscard]] double distilling() const {
    const auto tokens = static_cast<double>(lesson_tokens(load_.window));
    const double listed = std::min(vocabulary_, static_cast<double>(kShortlist));
    double most = 20 * tokens * listed + 8 * kSlab;
    for (const BranchSize& branch : branches_)
      most = std::max(most, 4 * tokens * listed + loaded(branch) + 4 * branch.weights() +
                                batch(branch, fast_) + mixing(branch, fast_) + scores(branch, 20));
    return most + 8 * listed * hidden_ + 32 * tokens * (hidden_ + layer_inputs_) +
           kForEachToken * static_cast<double>(load_.distilled);
  }

  [[nodiscard]] double distilled_tokens() const {
    return ((4 + fast_ + 4 * post_norm_sums_) * hidden_ + (4 + fast_) * layer_inputs_) *
           static_cast<double>(load_.distilled);
  }

  [[nodiscard]] double checking(double tokens) const {
    const double at_once =
        std::min(tokens, static_cast<double>(logit_tokens_at_once(model_.vocabulary, frugal_)));
    double most = 8 * at_once * vocabulary_ + 8 * kSlab;
    for (const BranchSize& branch : branches_)
      most = std::max(most, 4 * branch.weights() +
                                std::max(2 * batch(branch, 4), mixing(branch, 4) / 2) +
                                scores(branch, 8));
    const double streams = load_.checked_models + 1;
    return most +
           4 * tokens * ((streams + 2 + post_norm_sums_) * stream_ + (streams + 1) * layer_inputs_);
  }

  // The stream, its gradient, and the normed stream with its gradient, at the head or in a block.
  [[nodiscard]] double measured_tokens() const {
    const double each =
        (12 + fast_ + 4 * post_norm_sums_) * stream_ + (4 + 2 * fast_) * layer_inputs_;
    return each * static_cast<double>(load_.statistics + load_.scoring);
  }

  // Two streams, plain and normed, and the input of a branch's last matrix.
  [[nodiscard]] double rounded_tokens() const {
    double mixed = 0;
    for (const BranchSize& branch : branches_)
      mixed = std::max(mixed, branch.share * branch.stages.back().cols);
    const double each = (8 + 2 * fast_ + 8 * post_norm_sums_) * stream_ + fast_ * mixed +
                        (4 + 2 * fast_) * layer_inputs_;
    return each * static_cast<double>(load_.statistics + (model_.experts.count > 0 ? 2048 : 0));
  }

  const Context& context_;
  const Source& source_;
  const Workload& load_;
  bool frugal_;
  std::vector<BranchSize> branches_;
  const Architecture& model_ = source_.architecture();
  double fast_ = fast_type_bytes(context_.device);
  double threads_ = context_.threads;
  double hidden_ = static_cast<double>(model_.hidden);
  double stream_ = static_cast<double>(model_.stream_width());
  double vocabulary_ = static_cast<double>(model_.vocabulary);
  double layer_inputs_ = static_cast<double>(model_.layers * model_.layer_input);
  double post_norm_sums_ = most_sums(model_);
};

}  // namespace

MemoryNeed fit_memory(const Context& context, const Source& source, const Workload& workload,
                      const std::string& memory) {
  const std::int64_t cap = memory.empty() ? available_memory() / context.ranks.on_this_machine.count
                                          : parse_size(memory);
  const double for_ranks = context.ranks.count() > 1 ? kMessageBuffers : 0;
  MemoryNeed need;
  for (const bool frugal : {false, true}) {
    const Footprint footprint(context, source, workload, frugal);
    need = {std::llround(std::min(footprint.peak() + for_ranks, 1e18)), frugal,
            std::llround(footprint.spilled())};
    if (need.bytes <= cap) return need;
  }
  const auto megabytes = [](std::int64_t bytes) {
    return std::ceil(static_cast<double>(bytes) / kMegabyte);
  };
  refuse("this run needs {}MB of memory, but {} {}MB{}{}", megabytes(need.bytes),
         memory.empty() ? "the machine has only" : "--memory allows", megabytes(cap),
         context.device.is_gpu() ? "; --device cpu spares CUDA's libraries" : "",
         workload.statistics > 0 ? "; --bits, which uses no text, needs far less" : "");
}

}  // namespace bitwright
