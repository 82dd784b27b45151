#include "text/documents.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/json.h"
#include "base/letters.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

// Any other name, such as "human" or a character's, is a user.
constexpr std::array<std::pair<std::string_view, Speaker>, 11> kSpeakers{{
    {"system", Speaker::System},
    {"developer", Speaker::System},
    {"assistant", Speaker::Assistant},
    {"gpt", Speaker::Assistant},
    {"model", Speaker::Assistant},
    {"bot", Speaker::Assistant},
    {"function_call", Speaker::Assistant},
    {"tool", Speaker::Tool},
    {"function", Speaker::Tool},
    {"ipython", Speaker::Tool},
    {"observation", Speaker::Tool},
}};

bool is_blank(std::string_view text) {
  return text.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

// CRLF and a lone CR both become LF.
std::string unify_newlines(std::string text) {
  std::size_t size = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[size++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(size);
  return text;
}

// Removes and returns what precedes the next `separator`, and removes that too.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

// The first of `keys` that is present and not null; null if there is none.
const Json& field(const Json& object, std::initializer_list<const char*> keys) {
  static const Json none;
  for (const char* key : keys) {
    const auto found = object.find(key);
    if (found != object.end() && !found->is_null()) return *found;
  }
  return none;
}

// On one line with a space after each comma and colon, as chat templates write it.
std::string template_json(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::string inner;
  for (const auto& item : value.items()) {
    if (!inner.empty()) inner += ", ";
    if (value.is_object()) inner += Json(item.key()).dump() + ": ";
    inner += template_json(item.value());
  }
  return value.is_object() ? "{" + inner + "}" : "[" + inner + "]";
}

std::string as_text(const Json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? value.get<std::string>() : template_json(value);
}

// Of a list of parts, those that hold text; an image has none.
std::string read_content(const Json& content) {
  if (!content.is_array()) return as_text(content);
  std::string text;
  for (const Json& part : content) {
    const std::string more = as_text(part.is_object() ? field(part, {"text"}) : part);
    if (!text.empty() && !more.empty()) text += '\n';
    text += more;
  }
  return text;
}

Message read_message(const Json& turn, std::string_view origin) {
  const Json& role = field(turn, {"role", "from"});
  if (!role.is_string()) refuse(R"({} has a turn with no "role" or "from")", origin);
  Message message{.content = read_content(field(turn, {"content", "value"}))};
  const std::string name = lowercase(role.get<std::string>());
  for (const auto& [known, speaker] : kSpeakers) {
    if (name == known) message.speaker = speaker;
  }
  for (const Json& entry : field(turn, {"tool_calls"})) {
    const Json& call = entry.contains("function") ? entry.at("function") : entry;
    message.tool_calls.push_back(
        {.name = as_text(field(call, {"name"})), .arguments = as_text(field(call, {"arguments"}))});
  }
  return message;
}

void add_record(const Json& record, std::string_view origin, const ChatMarkup& markup,
                std::vector<Document>& documents) {
  const Json& turns = field(record, {"messages", "conversations"});
  const Json& text = record.is_string() ? record : field(record, {"text"});
  Document document{.is_chat = turns.is_array()};
  if (document.is_chat) {
    std::vector<Message> chat;
    for (const Json& turn : turns) chat.push_back(read_message(turn, origin));
    document.text = markup.render(chat);
  } else if (text.is_string()) {
    document.text = text;
  } else {
    refuse(R"({} needs a string under "text", or a list under "messages" or "conversations")",
           origin);
  }
  if (!is_blank(document.text)) documents.push_back(std::move(document));
}

std::vector<Document> read_json_lines(std::string_view content, std::string_view name,
                                      const ChatMarkup& markup) {
  std::vector<Document> documents;
  for (std::int64_t number = 1; !content.empty(); ++number) {
    const std::string_view line = take_until(content, "\n");
    if (is_blank(line)) continue;
    const std::string origin = fmt::format("{}, line {},", name, number);
    add_record(parse_json(line, origin), origin, markup, documents);
  }
  return documents;
}

std::vector<Document> read_json_array(std::string_view content, const std::string& name,
                                      const ChatMarkup& markup) {
  Json records;
  try {
    records = parse_json(content, name);
  } catch (const InputError& error) {
    refuse("{} (a file with one record a line must be named .jsonl)", error.what());
  }
  if (!records.is_array()) records = Json::array({std::move(records)});
  std::vector<Document> documents;
  for (std::size_t i = 0; i < records.size(); ++i) {
    add_record(records[i], fmt::format("{}, record {},", name, i + 1), markup, documents);
  }
  return documents;
}

std::string read_utf8(const fs::path& path) {
  std::error_code error;
  if (const auto size = fs::file_size(path, error); !error && size > kMaxTextFileBytes) {
    refuse("{} is larger than {} GiB; a few megabytes of it are enough", path.string(),
           kMaxTextFileBytes >> 30);
  }
  std::string content = unify_newlines(read_text(path));
  const std::string_view valid(content.data(), valid_utf8_length(content));
  if (valid.size() < content.size()) {
    refuse("{}, line {}, is not UTF-8; save the file as UTF-8 text", path.string(),
           std::ranges::count(valid, '\n') + 1);
  }
  return content;
}

}  // namespace

std::vector<Document> read_documents(const fs::path& path, const ChatMarkup& markup) {
  std::string content = read_utf8(path);
  if (is_blank(content)) refuse("{} is empty", path.string());
  const std::string extension = lowercase(path.extension().string());
  std::vector<Document> documents;
  if (extension == ".jsonl" || extension == ".ndjson") {
    documents = read_json_lines(content, path.string(), markup);
  } else if (extension == ".json") {
    documents = read_json_array(content, path.string(), markup);
  } else {
    documents.push_back({.text = std::move(content)});
  }
  if (documents.empty()) refuse("every record of {} is empty", path.string());
  return documents;
}

std::vector<Document> read_documents(const CorpusFile& file, const ChatMarkup& markup) {
  if (file.name.ends_with(".jsonl")) return read_json_lines(file.content, file.name, markup);
  std::vector<Document> documents;
  for (std::string_view rest = file.content; !rest.empty();) {
    const std::string_view text = take_until(rest, "\n%%%\n");
    if (!is_blank(text)) documents.push_back({.text = std::string(text)});
  }
  return documents;
}

}  // namespace bitwright
