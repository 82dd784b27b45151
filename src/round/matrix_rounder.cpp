#include "round/matrix_rounder.h"

#include "codec/half_inputs.h"
#include "round/report_json.h"

namespace bitwright {

namespace {

constexpr std::int64_t kComparedAtOnce = 1 << 20;

WeightError error_between(const Tensor& source, const Tensor& decoded) {
  if (source.is_cpu()) return weight_error(elements(source), elements(decoded));
  const auto squares = [](const Tensor& x) { return x.square().sum(at::kDouble).item<double>(); };
  return {
      .source = squares(source), .decoded = squares(decoded), .error = squares(source - decoded)};
}

}  // namespace

MatrixRounder::MatrixRounder(const Context& context, const Source& source, const RoundingPlan& plan,
                             const Method& method, const WorkFolder& work, TensorSink& sink,
                             Progress& progress)
    : context_(context),
      source_(source),
      plan_(plan),
      method_(method),
      work_(work),
      sink_(sink),
      progress_(progress),
      sharers_(plan) {}

void MatrixRounder::write_floats(Role role, const Tensor& values) {
  sink_.write_floats(role, elements(to_host(values)));
  written_.insert(role);
}

Tensor MatrixRounder::write_rows(Role role, std::int64_t first, const Tensor& weights,
                                 const Tensor& target, const Scaling& scaling,
                                 EncodeOptions options) {
  context_.check_stop();
  options.ranks = &context_.ranks;
  const RoundedTensor rounded = naming_matrix(
      source_, role, [&] { return round_tensor(plan_.codecs.at(role), target, options); });
  sink_.write_rows(role, first, rounded.quantized);
  written_.insert(role);
  // Undoing a fold makes copies, so few rows are taken at once.
  const std::int64_t step = std::max<std::int64_t>(1, kComparedAtOnce / weights.size(1));
  for (std::int64_t top = 0; top < weights.size(0); top += step) {
    errors_[role] += error_between(scaling.undo(weights.slice(0, top, top + step), top),
                                   scaling.undo(rounded.decoded.slice(0, top, top + step), top));
  }
  return rounded.decoded;
}

OutputFactor MatrixRounder::output_factor(Role role, const Tensor& row_fold, double tokens) const {
  const Tensor blocks =
      work_.load(Kept::OutputBlocks, role, {source_.shape(role).rows, -1}, at::kBFloat16)
          .to(at::kFloat);
  const std::int64_t size = blocks.size(1);
  // Rows divided by c have gradients c times as large.
  for (std::int64_t first = 0; row_fold.defined() && first < blocks.size(0); first += size) {
    const Tensor c = row_fold.slice(0, first, first + size);
    blocks.narrow(0, first, c.size(0)).narrow(1, 0, c.size(0)).mul_(at::outer(c, c));
  }
  return factor_outputs(blocks, tokens);
}

Tensor MatrixRounder::write_matrix(Role role, const Tensor& weights, const Parameters& targets,
                                   const Scaling& scaling, const StageSums& sums) {
  const Codec& codec = plan_.codecs.at(role);
  if (const auto stored = rows_as_stored(source_, role, codec, 0, weights.size(0))) {
    sink_.write_rows(role, 0, *stored);
    written_.insert(role);
    errors_[role] = error_between(weights, weights);
    return weights;
  }
  EncodeOptions options = sums.input_factor().options(method_, {&codec, 1});
  OutputFactor outputs;
  if (options.columns != nullptr && !codec.plain) {
    outputs = output_factor(role, scaling.rows, sums.tokens());
    options.rows = &outputs.rows;
  }
  if (codec.has_global_scale()) {
    for (const Role sharer : sharers_.of(role)) {
      options.largest = std::max(options.largest, largest_element(targets.at(sharer)));
    }
  }
  return write_rows(role, 0, weights, targets.at(role), scaling, options);
}

void MatrixRounder::note_range(const std::string& what, float largest) {
  if (largest > kF16Max && !std::exchange(overflow_reported_, true)) {
    progress_.warn(fmt::format("{} reach {:.0f}, so serving in FP16 is unsafe", what, largest));
  }
}

InputRounding MatrixRounder::note_inputs(Role role, const StageSums& sums) {
  const std::string name = source_.tensors().at(role).label();
  if (!sums.input_factor().informed() && role.expert < 0) {  // cold experts are reported together
    progress_.warn(fmt::format(
        "calibration said nothing about {}, so it was rounded without error feedback", name));
  }
  if (sums.input_factor().informed() && sums.input_factor().strained()) {
    progress_.warn(fmt::format("the statistics of {} needed extra damping", name));
  }
  note_range("the inputs of " + name, sums.largest_input());
  const Codec& codec = plan_.codecs.at(role);
  if (sums.input_reach() > kF16Max && holds_inputs_in_half(codec) &&
      unsafe_types_.insert(codec.name).second) {
    progress_.warn(fmt::format(
        "the inputs of {} reach {:.0f}, alone or in sums of 32. Kernels for {} hold those in FP16 "
        "and can give NaN; pin it to another type, or let a budget choose",
        name, sums.input_reach(), codec.name));
  }
  sink_.write_input_range(role, sums.largest_input());
  return input_rounding_for(codec.inputs, sums.largest_input());
}

WeightErrors MatrixRounder::finish() {
  std::vector<Role> left;
  for (const auto& [role, tensor] : source_.tensors()) {
    if (!written_.contains(role)) left.push_back(role);
  }
  errors_.merge(round_without_text(context_, source_, plan_, left, method_.rounding, sink_));
  return std::move(errors_);
}

Json MatrixRounder::save() const {
  return {{"written", written_},
          {"errors", errors_},
          {"overflow", overflow_reported_},
          {"unsafe", unsafe_types_}};
}

void MatrixRounder::restore(const Json& saved) {
  saved.at("written").get_to(written_);
  saved.at("errors").get_to(errors_);
  saved.at("overflow").get_to(overflow_reported_);
  saved.at("unsafe").get_to(unsafe_types_);
}

}  // namespace bitwright
