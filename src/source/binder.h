#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <vector>

#include "source/binding.h"

namespace bitwright {

/// Gives stored tensors their roles in a Binding, and gathers what is wrong.
class Binder {
 public:
  Binder(const Stored& stored, const Blueprint& blueprint, Binding& binding);

  [[nodiscard]] bool is_stored(std::string_view name) const {
    return checkpoint_.find(name) != nullptr;
  }

  /// `roles` share the tensor's rows: in order, unless there is an `interleaving`.
  void claim(const std::string& name, const std::vector<Role>& roles,
             const std::function<RowMap(Kind)>& interleaving = {});

  /// Two tensors that hold all of a layer's experts, either as [experts, outputs, inputs] or both
  /// as [experts, inputs, outputs].
  void claim_stacks(const ExpertLayout& layout, const std::string& prefix, int layer);

  /// A table that is `module`.weight, or else its parts `module`.shard_0.weight and so on.
  void claim_parts(const std::string& module, Role table);

  /// The memory's integers, if they are there. Stored multipliers replace the config's, since they
  /// outlive a change of the vocabulary's size.
  void claim_hashes(const std::string& module, NgramMemory& memory);

  /// Passes over every tensor whose name starts with `prefix`. `reported` ones count as leftovers.
  void skip(std::string_view prefix, bool reported);

  void skip_tower(const Wrapper& wrapper);

  /// Throws one InputError that lists the problems, if there are any.
  void finish(const Config& config, std::string_view family);

 private:
  enum class Use : std::uint8_t { None, Claimed, Leftover };

  /// Nothing, and a problem, unless the tensor is stored as floats with these `dimensions`.
  std::optional<StoredMatrix> open(const std::string& name,
                                   const std::vector<std::int64_t>& dimensions, bool transposed,
                                   const StoredTensor* shared_scale = nullptr);
  std::optional<StoredMatrix> open_mxfp4(const std::string& name, Shape shape);
  bool attach_scales(StoredMatrix& matrix, bool transposed);
  void claim_stack(const std::string& name, const std::vector<Role>& roles, bool transposed,
                   bool interleaved);
  void claim_stacked_biases(const std::string& name, const std::vector<Role>& roles);
  void add(Role role, const Location& location, const RowMap& rows, bool fused);
  Use& use_of(const StoredTensor& tensor) { return uses_[&tensor - checkpoint_.tensors().data()]; }

  template <class... Args>
  std::nullopt_t problem(fmt::format_string<Args...> message, Args&&... args) {
    problems_.push_back(fmt::format(message, std::forward<Args>(args)...));
    return std::nullopt;
  }

  const Checkpoint& checkpoint_;
  Shape fp8_block_;
  const Blueprint& blueprint_;
  Binding& binding_;
  std::vector<Use> uses_;
  std::vector<std::string> problems_;
};

}  // namespace bitwright
