#include "round/matrix_rounder.h"

#include "base/parallel.h"
#include "codec/half_inputs.h"
#include "round/report_json.h"

namespace bitwright {

namespace {

// Undoing a fold makes copies, so few rows are taken at once.
WeightError error_between(const AimedRows& rows, const Tensor& decoded) {
  const std::int64_t at_once = decoded.is_cpu() ? 1 << 17 : 1 << 25;
  const std::int64_t step = std::max<std::int64_t>(1, at_once / decoded.size(1));
  std::vector<WeightError> parts((decoded.size(0) + step - 1) / step);
  const auto compare = [&](std::int64_t part) {
    const std::int64_t top = part * step;
    const Tensor w = rows.scaling.undo(rows.weights.slice(0, top, top + step), top);
    const Tensor q = rows.scaling.undo(decoded.slice(0, top, top + step), top);
    const auto squares = [](const Tensor& x) { return std::pow(x.norm().item<double>(), 2); };
    parts[part] = w.is_cpu() ? weight_error(elements(w), elements(q))
                             : WeightError{squares(w), squares(q), squares(w - q)};
  };
  if (decoded.is_cpu()) {
    parallel_for(std::ssize(parts), compare);
  } else {
    for (std::int64_t part = 0; part < std::ssize(parts); ++part) compare(part);
  }
  WeightError total;
  for (const WeightError& part : parts) total += part;
  return total;
}

}  // namespace

MatrixRounder::MatrixRounder(const Context& context, const NamedWeights& source,
                             const RoundingPlan& plan, const Method& method, const WorkFolder& work,
                             TensorSink& sink, Progress& progress)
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

Tensor MatrixRounder::send(const AimedRows& rows, const RoundedTensor& rounded) {
  if (rounded.refusal) refuse_matrix(source_, rows.role, *rounded.refusal);
  sink_.write_rows(rows.role, rows.first, rounded.quantized);
  written_.insert(rows.role);
  Tensor decoded = rounded.decoded(rows.weights.device());
  errors_[rows.role] += error_between(rows, decoded);
  return decoded;
}

Tensor MatrixRounder::write_rows(const AimedRows& rows, const EncodeOptions& options) {
  context_.check_stop();
  const std::array jobs{RoundJob{plan_.codecs.at(rows.role), rows.target, options}};
  return send(rows, round_tensors(jobs, context_.ranks).front());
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

void MatrixRounder::write_matrices(std::span<const AimedMatrix> matrices,
                                   const std::function<void(std::size_t, const Tensor&)>& take) {
  context_.check_stop();
  std::vector<OutputFactor> outputs(matrices.size());
  std::vector<RoundJob> jobs;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const AimedMatrix& matrix = matrices[i];
    const Codec& codec = plan_.codecs.at(matrix.role);
    if (auto stored = rows_as_stored(source_, matrix.role, codec, 0, matrix.weights.size(0))) {
      take(i, send(matrix, {std::move(*stored)}));
      continue;
    }
    EncodeOptions options = matrix.sums->input_factor().options(method_, {&codec, 1});
    if (options.columns != nullptr && !codec.plain) {
      outputs[i] = output_factor(matrix.role, matrix.scaling.rows, matrix.sums->tokens());
      options.rows = &outputs[i].rows;
    }
    const std::vector<Role> sharers = sharers_.of(matrix.role);
    for (const AimedMatrix& other : matrices) {
      if (codec.has_global_scale() && std::ranges::count(sharers, other.role) > 0)
        options.largest = std::max(options.largest, largest_element(other.target));
    }
    jobs.push_back({codec, matrix.target, options});
    places.push_back(i);
  }
  std::vector<RoundedTensor> rounded = round_tensors(jobs, context_.ranks);
  for (std::size_t i = 0; i < places.size(); ++i)
    take(places[i], send(matrices[places[i]], std::exchange(rounded[i], {})));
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
  return input_rounding_for(codec, sums.largest_input());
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
