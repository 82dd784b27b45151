// Shows the tokenizer's results as JSON.
//   text_probe encode FOLDER TEXTS.json          ids of each string of an array
//   text_probe chats FOLDER ROWS.json            text of each row of an array
//   text_probe eval FOLDER FILE TOKENS LENGTH    ids of the evaluation windows
//   text_probe calibration FOLDER TOKENS LENGTH  ids of the built-in statistics windows
//   text_probe parts FOLDER TOKENS LENGTH FILE [COLUMN]
//                                                ids of each part of FILE, and what was said

#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "family/registry.h"
#include "text/calibration.h"
#include "text/records.h"

namespace bitwright {
namespace {

struct Log : Progress {
  void note(const std::string& message) override { messages.push_back(message); }
  void warn(const std::string& message) override { messages.push_back(message); }
  std::vector<std::string> messages;
};

Json run(const std::vector<std::string>& arguments) {
  const std::string& command = arguments.at(0);
  const Tokenizer tokenizer = open_tokenizer(arguments.at(1));
  const auto number = [&](std::size_t i) { return std::stoll(arguments.at(i)); };
  Log progress;
  if (command == "eval") {
    return load_eval_text(tokenizer, arguments.at(2), number(3), number(4), progress).ids;
  }
  if (command == "calibration") {
    const TextRequest request{.statistics_tokens = number(2), .length = number(3)};
    return load_calibration(tokenizer, request, progress).statistics.ids;
  }
  if (command == "parts") {
    TextRequest request{{arguments.at(4)}, number(2), number(2), number(2), number(3)};
    if (arguments.size() > 5) request.column = arguments[5];
    const Calibration text = load_calibration(tokenizer, request, progress);
    return {{"statistics", text.statistics.ids},
            {"scoring", text.scoring.ids},
            {"check", text.check.ids},
            {"messages", progress.messages}};
  }
  if (command == "chats") {
    const ChatMarkup markup(tokenizer);
    Json texts = Json::array();
    for (const Json& row : read_json(arguments.at(2))) {
      texts.push_back(read_record(row, "a row", "", markup).text);
    }
    return texts;
  }
  if (command != "encode") refuse("unknown command {}", command);
  Json ids = Json::array();
  for (const Json& text : read_json(arguments.at(2))) {
    ids.push_back(tokenizer.encode(text.get<std::string>()));
  }
  return ids;
}

}  // namespace
}  // namespace bitwright

int main(int argc, char** argv) {
  try {
    std::cout << bitwright::run({argv + 1, argv + argc}) << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
