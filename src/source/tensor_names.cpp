#include "source/tensor_names.h"

namespace bitwright {

std::string_view base_name(std::string_view name) {
  for (const std::string_view prefix :
       {"model.", "language_model.", "model.", "text_model.", "backbone."}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

std::string without_training_wrappers(std::string_view name) {
  constexpr std::string_view kParallel = "module.";
  std::string plain(name);
  for (const char* part : {"_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."}) {
    plain = without_part(plain, part);
  }
  return plain.starts_with(kParallel) ? plain.substr(kParallel.size()) : plain;
}

std::string without_part(std::string_view name, std::string_view part) {
  std::string rest;
  for (std::size_t at = name.find(part); at != std::string_view::npos; at = name.find(part)) {
    rest += name.substr(0, at);
    name.remove_prefix(at + part.size());
  }
  return rest += name;
}

}  // namespace bitwright
