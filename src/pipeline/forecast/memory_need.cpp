#include "pipeline/forecast/memory_need.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/memory.h"
#include "model/machine.h"
#include "plan/budget.h"
#include "round/round_model.h"
#include "round/row_counts.h"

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
constexpr double kGpuWorkspace = 1000 * kMegabyte;  // the same on the GPU, for kernels and cuBLAS
constexpr double kMessageBuffers = 48 * kMegabyte;
constexpr double kKeptHeap = 260 * kMegabyte;     // see tune_allocator
constexpr double kMappedAround = 20 * kMegabyte;  // of files, beside the pages that are read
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

  // Of the host.
  [[nodiscard]] double peak(bool spills_to_host = false) const {
    const double most = load_.roundings > 0 ? data_free() + tower() : 0;
    if (context_.device.memory == 0)
      return kMargin * (fixed() + std::max(most, passes(!frugal_ || on_gpu_)));
    double read = 16 * slab_;  // a branch's weights, the next one's, and their codes
    for (const BranchSize& branch : branches_)
      read = std::max(read, 10 * branch.weights() * together(branch));
    return kMargin * (fixed() + std::max(most, read + (spills_to_host ? all_tokens() : 0)));
  }

  [[nodiscard]] double gpu_peak(bool spills_to_host) const {
    return context_.device.memory == 0 ? 0 : kMargin * passes(!spills_to_host) + kGpuWorkspace;
  }

  [[nodiscard]] double spilled() const { return frugal_ && !on_gpu_ ? all_tokens() : 0; }

 private:
  // The tensors of the model's passes, with or without those that have a row for each token.
  [[nodiscard]] double passes(bool with_tokens) const {
    const double resident = with_tokens ? 1 : 0;
    double most = 0;
    if (load_.statistics > 0) most = measuring() + resident * measured_tokens();
    if (load_.calibrates) most = std::max(most, rounding() + resident * rounded_tokens());
    const auto checked = static_cast<double>(std::max(load_.check, load_.replay));
    if (checked > 0) most = std::max(most, checking(checked));
    return most > 0 ? most + mixing_streams() : 0;
  }

  [[nodiscard]] double all_tokens() const {
    return std::max(measured_tokens(), load_.calibrates ? rounded_tokens() : 0);
  }

  // The copies of a branch that are rounded at once.
  [[nodiscard]] double together(const BranchSize& branch) const {
    if (!branch.routed) return 1;
    const std::int64_t most = experts_at_once(context_, model_, std::llround(branch.weights()));
    return std::min(branch.copies, static_cast<double>(most));
  }

  [[nodiscard]] double fixed() const { return program_bytes(context_, source_, load_, frugal_); }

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
    return static_cast<double>(std::max(bitwright::batch_tokens(on_gpu_), load_.longest));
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
  // a copy, and the heap keeps the holes that shorter strips left. A GPU may hold all of a batch's.
  [[nodiscard]] double scores(const BranchSize& branch, double score_bytes) const {
    const std::int64_t heads = branch.work.heads;
    const std::int64_t key_heads = branch.work.key_heads;
    if (heads == 0) return 0;
    const std::int64_t group = heads / key_heads;
    const auto window = static_cast<double>(load_.longest);
    if (on_gpu_) return batch_tokens() * static_cast<double>(heads) * window * score_bytes;
    const double strips = static_cast<double>(kTasksOfAHead * key_heads) *
                          std::max(1.0, 1024 / std::max(window, 1.0));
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
    double most =
        12 * table_width * table_width +
        4 * sampled * table_width * (static_cast<double>(load_.menu) + (on_gpu_ ? 10 : 3)) +
        16 * slab_;
    for (const BranchSize& branch : branches_) {
      double sums = pooled(branch);  // H, the blocks of G and the probes' sums, of every stage
      double factoring = 0;          // a copy of one H, its factor, and a matrix's squares
      for (const StageSize& stage : branch.stages) {
        sums += 4 * stage.cols * stage.cols +
                4 * stage.rows *
                    static_cast<double>(load_.method.row_block +
                                        load_.menu * probed_rows(load_.method, branch.routed));
        factoring = std::max(factoring,
                             (8 + gpu_copy_ + (load_.rotates ? 8 : 0)) * stage.cols * stage.cols +
                                 4 * stage.most_rows * stage.cols);
      }
      most = std::max(most, loaded(branch) + sums +
                                std::max(factoring, mixing(branch, fast_) + scores(branch, 20)));
    }
    return most;
  }

  [[nodiscard]] double rounding() const {
    const double table_width = std::max(hidden_, layer_inputs_);
    const double factors = (load_.codebooks ? 12 : 8) + (load_.rotates ? 8 : 0);  // with H
    double most = (8 + factors + gpu_copy_) * table_width * table_width + 32 * slab_;
    for (const BranchSize& branch : branches_) {
      const double copies = together(branch);
      double held = copies * loaded(branch) + sizes_ * pooled(branch);
      for (const StageSize& stage : branch.stages) {
        const bool writes = &stage == &branch.stages.back();
        const double square = stage.cols * stage.cols;
        const double cross = 4 * stage.cols * (writes && !branch.routed ? stage.rows : stage.cols);
        const double solving = on_gpu_ ? std::max(gpu_copy_ * square, 3 * cross) : 2 * cross;
        const double running =
            std::max(2 * batch(branch, fast_), mixing(branch, fast_) / 2) + scores(branch, 10);
        most = std::max(most, held + copies * (factors * square + cross) +
                                  std::max({encoding(stage, copies), solving, running}));
        held += copies * fast_ * stage.weights();
      }
    }
    return most;
  }

  // The targets and their codes, and one matrix decoded and narrowed for products. Threads hold
  // their tiles' errors. A GPU holds all decoded, its working rows, and experts' stacked factors.
  [[nodiscard]] double encoding(const StageSize& stage, double copies) const {
    const double shared =
        (load_.rotates ? 9.5 : 5.5) * copies * stage.weights() + 6 * stage.most_rows * stage.cols;
    if (!on_gpu_)
      return shared + 4 * threads_ * stage.cols * static_cast<double>(load_.method.row_block);
    return shared + 7 * copies * stage.weights() +
           (copies > 1 ? 8 * copies * stage.cols * stage.cols : 0);
  }

  [[nodiscard]] double checking(double tokens) const {
    const double at_once =
        std::min(tokens, static_cast<double>(logit_tokens_at_once(model_.vocabulary, frugal_)));
    double most = (on_gpu_ ? 24 : 8) * at_once * vocabulary_ + 8 * slab_;
    for (const BranchSize& branch : branches_)
      most = std::max(most, 6 * branch.weights() +
                                std::max(2 * batch(branch, 4), mixing(branch, 4) / 2) +
                                scores(branch, 8));
    const double streams = load_.models_at_once + 1;
    return most +
           4 * tokens * ((streams + 2 + post_norm_sums_) * stream_ + (streams + 1) * layer_inputs_);
  }

  // The stream, its gradient, and the normed stream with its gradient, at the head or in a block.
  [[nodiscard]] double measured_tokens() const {
    const double each =
        (12 + fast_ + 4 * post_norm_sums_) * stream_ + (4 + 2 * fast_) * layer_inputs_;
    return each * static_cast<double>(load_.statistics + load_.scoring);
  }

  // Each stream, plain and normed, and the input of a branch's last matrix. For several sizes the
  // source's input and output of that are kept too.
  [[nodiscard]] double rounded_tokens() const {
    double mixed = 0;
    for (const BranchSize& branch : branches_) {
      const double cols = branch.stages.back().cols;
      mixed = std::max(mixed,
                       together(branch) * branch.share * (sizes_ > 1 ? 2 * cols + hidden_ : cols));
    }
    const double each =
        (1 + sizes_) * ((4 + fast_ + 4 * post_norm_sums_) * stream_ + fast_ * layer_inputs_) +
        fast_ * mixed + 4 * sizes_ * layer_inputs_;
    return each * static_cast<double>(load_.statistics + (model_.experts.count > 0 ? 2048 : 0));
  }

  const Context& context_;
  const Source& source_;
  const Workload& load_;
  bool frugal_;
  std::vector<BranchSize> branches_;
  const Architecture& model_ = source_.architecture();
  double fast_ = fast_type_bytes(context_.device);
  bool on_gpu_ = context_.device.is_gpu();
  double gpu_copy_ = on_gpu_ ? 4 : 0;  // bytes for each element of H: it factors out of place
  double slab_ = static_cast<double>(slab_weights(on_gpu_));
  double sizes_ = load_.models_at_once;
  double threads_ = context_.threads;
  double hidden_ = static_cast<double>(model_.hidden);
  double stream_ = static_cast<double>(model_.stream_width());
  double vocabulary_ = static_cast<double>(model_.vocabulary);
  double layer_inputs_ = static_cast<double>(model_.layers * model_.layer_input);
  double post_norm_sums_ = most_sums(model_);
};

std::int64_t whole_bytes(double bytes) { return std::llround(std::min(bytes, 1e18)); }

double megabytes(std::int64_t bytes) { return std::ceil(static_cast<double>(bytes) / kMegabyte); }

std::int64_t memory_cap(const Context& context, const std::string& memory) {
  return memory.empty() ? available_memory() / context.ranks.on_this_machine.count
                        : parse_size(memory);
}

}  // namespace

double program_bytes(const Context& context, const NamedWeights& source, const Workload& workload,
                     bool frugal) {
  constexpr double kForEachTensor = 2200;  // names, roles, places and the record
  constexpr double kForEachWord = 500;     // the tokenizer, while its JSON is parsed
  const Extent model = source.extent();
  const bool runs = workload.statistics + workload.check > 0;
  const double compiled = kProductCode + (model.experts > 0 ? kExpertCode : 0);
  const double running =
      kPassCode + (compiles_products(context.device) ? compiled : 0) + (frugal ? 0 : kKeptHeap);
  return kProgram + kMappedAround + (runs ? running : 0) +
         (context.device.is_gpu() ? kGpuLibraries : 0) +
         kForEachTensor * static_cast<double>(source.tensors().size()) +
         (runs || workload.stores_words ? kForEachWord * static_cast<double>(model.vocabulary)
                                        : 0) +
         kForEachToken * static_cast<double>(workload.statistics + workload.scoring);
}

MemoryNeed memory_need(const Context& context, const Source& source, const Workload& workload,
                       bool frugal) {
  const Footprint footprint(context, source, workload, frugal);
  const bool spills = context.device.allocate_pageable != nullptr &&
                      whole_bytes(footprint.gpu_peak(false)) > context.device.memory;
  const double for_ranks = context.ranks.count() > 1 ? kMessageBuffers : 0;
  return {whole_bytes(footprint.peak(spills) + for_ranks), frugal, whole_bytes(footprint.spilled()),
          whole_bytes(footprint.gpu_peak(spills)), spills};
}

bool fits_memory(const Context& context, const NeedOf& need_of, const std::string& memory,
                 bool ease) {
  const MemoryNeed need = need_of(/*frugal=*/!ease);
  return need.bytes <= memory_cap(context, memory) && !(ease && need.spills_to_host) &&
         need.gpu_bytes <= context.device.memory;
}

MemoryNeed fit_memory(const Context& context, const NeedOf& need_of, const Workload& workload,
                      const std::string& memory) {
  const std::int64_t cap = memory_cap(context, memory);
  MemoryNeed need;
  for (const bool frugal : {false, true}) {
    need = need_of(frugal);
    if (need.gpu_bytes > context.device.memory) {
      refuse("this run needs {}MB of the GPU's memory, which has {}MB free; run with --device cpu",
             megabytes(need.gpu_bytes), megabytes(context.device.memory));
    }
    if (need.bytes <= cap) return need;
  }
  refuse("this run needs {}MB of memory, but {} {}MB{}{}", megabytes(need.bytes),
         memory.empty() ? "the machine has only" : "--memory allows", megabytes(cap),
         context.device.is_gpu() ? "; --device cpu spares CUDA's libraries" : "",
         workload.statistics > 0 ? "; --bits, which uses no text, needs far less" : "");
}

}  // namespace bitwright
