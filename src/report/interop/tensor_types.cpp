#include "report/interop/tensor_types.h"

#include <regex>
#include <set>

#include "base/error.h"

namespace bitwright {

// It splits the file at blanks, each word at its first "=", and searches names for the patterns.
std::string tensor_types_text(const Record& record) {
  if (!record.is_gguf()) refuse("--as tensor-types needs the record of a GGUF file");
  static const std::regex special(R"([\\^$.|?*+()[\]{}])");
  static const std::regex unspellable("[ =A-Z]");
  std::set<std::string> listed;
  std::string text;
  for (const MatrixRecord& tensor : record.tensors) {
    if (!tensor.gguf_name) {
      refuse(
          "this record is too old to have GGUF's names; `quantize --plan RECORD` writes one that "
          "has them");
    }
    if (!listed.insert(*tensor.gguf_name).second) continue;
    const std::string escaped = std::regex_replace(*tensor.gguf_name, special, R"(\$&)");
    text += fmt::format("^{}$={}\n", std::regex_replace(escaped, unspellable, "."), tensor.type);
  }
  return text;
}

}  // namespace bitwright
