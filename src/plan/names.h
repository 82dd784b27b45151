#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace bitwright {

/// What a person meant by a typed word: ASCII lower case, without surrounding blanks.
std::string fold_word(std::string_view text);
bool same_word(std::string_view a, std::string_view b);

/// A member's source tensor: "a.input_linear.weight:gate" gives "a.input_linear.weight".
std::string_view tensor_name(std::string_view member);

/// A member's module: "a.input_linear.weight:gate" gives "a.input_linear".
std::string_view module_name(std::string_view member);

/// The same for every spelling of one matrix: in any letter case, with or without ".weight".
std::string matrix_key(std::string_view member);

/// A glob for all of `names`, with a * for each stretch of dotted parts that they do not share:
/// "a.0.up.weight" and "a.1.down.weight" give "a.*.weight".
std::string common_pattern(const std::vector<std::string>& names);

/// For messages: "a, b, c and 12 more".
std::string some_of(const std::vector<std::string>& names);

}  // namespace bitwright
