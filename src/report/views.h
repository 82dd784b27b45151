#pragma once

#include <span>

#include "plan/curve.h"
#include "report/record.h"

namespace bitwright {

/// One result for people and for programs.
struct View {
  std::string text;
  std::string json;
};

/// The closing table of `quantize` and `plan`.
View summary_view(const Record& record);

/// The same for a ladder, with a line for each size.
View ladder_view(std::span<const Record> records);

/// `view` of what `quantize` wrote, with cautions_of those records after it.
View with_cautions(View view, std::span<const Record> records, const std::string& model,
                   const std::string& out);

/// `plan` with no goal.
View curve_view(const CostTable& table, std::span<const CurvePoint> curve);

/// summary_view with the accounting of the view "optiq" or "manifest", whose keys its JSON gains.
View accounted_summary(const Record& record, std::string_view name);

/// `report --as NAME`, of one size or a ladder. Refuses a name that it does not know, and a run
/// that has no such view.
View named_view(std::span<const Record> records, std::string_view name);

/// The same for the views that are JSON, which are of one size.
View named_view(const Record& record, std::string_view name);

struct Comparison {
  std::string path;
  std::int64_t bytes = 0;
  std::int64_t vision_bytes = 0;  ///< among `bytes`
  std::int64_t parameters = 0;    ///< the source's, without its tower
  Evaluation evaluation;

  [[nodiscard]] double bits_per_weight() const;
};

View comparison_view(std::span<const Comparison> results, std::int64_t tokens);

struct Inventory {
  struct Tensor {
    std::string name;
    std::string type;
    std::vector<std::int64_t> shape;
    std::int64_t bytes = 0;
  };

  std::string format;
  std::string architecture;
  std::int64_t bytes = 0;
  std::vector<Tensor> tensors;
};

View inventory_view(const Inventory& inventory);

}  // namespace bitwright
