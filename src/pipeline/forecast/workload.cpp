#include "pipeline/forecast/workload.h"

#include <algorithm>

namespace bitwright {
namespace {

BranchSize size_of(const Branch& branch, const Source& source) {
  BranchSize size{.work = std::visit(
                      [&](const auto& mixer) { return mixer.work(source.architecture().hidden); },
                      branch.mixer),
                  .routed = branch.expert >= 0};
  for (const Stage& stage : branch.stages) {
    StageSize& sum = size.stages.emplace_back();
    for (const Role role : stage.readers) {
      const auto rows = static_cast<double>(source.shape(role).rows);
      sum = {sum.rows + rows, static_cast<double>(source.shape(role).cols),
             std::max(sum.most_rows, rows)};
    }
  }
  if (size.routed) {
    size.copies = source.architecture().experts.count;
    size.share = source.architecture().experts.used / size.copies;
  }
  return size;
}

}  // namespace

double BranchSize::weights() const {
  double sum = 0;
  for (const StageSize& stage : stages) sum += stage.weights();
  return sum;
}

std::vector<BranchSize> branch_sizes(const Source& source) {
  std::vector<BranchSize> sizes;
  for (const Block& block : source.architecture().blocks()) {
    for (const Path& path : block.paths) {
      for (const Branch& branch : path.branches(source)) {
        if (branch.expert <= 0) sizes.push_back(size_of(branch, source));
      }
    }
  }
  return sizes;
}

}  // namespace bitwright
