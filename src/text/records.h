#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "text/chat.h"
#include "text/documents.h"

namespace bitwright {

/// Whether read_record looks at a key of that name. Letter case and blanks around it do not matter.
bool is_text_column(std::string_view name, std::string_view column);

/// The text of one row of a data set, which is blank if the row is empty. A row is a string, a list
/// of turns, or an object with `column` if that is given, and otherwise with `messages`,
/// `conversations`, `text`, or a question and its answer. Throws InputError, naming `place`, for
/// any other.
Document read_record(const Json& record, std::string_view place, std::string_view column,
                     const ChatMarkup& markup);

}  // namespace bitwright
