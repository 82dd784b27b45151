#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "base/python_json.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

TEST(PythonJson, BareWordsAreNumbersAndQuotedOnesAreText) {
  const Json value = parse_json(R"({"a": [NaN,Infinity, -Infinity], "NaN": "\" NaN"})", "it");
  EXPECT_TRUE(std::isnan(value["a"][0].get<double>()));
  EXPECT_EQ(value["a"][1], HUGE_VAL);
  EXPECT_EQ(value["a"][2], -HUGE_VAL);
  EXPECT_EQ(value["NaN"], "\" NaN");
}

TEST(PythonJson, HalfOfASurrogatePairIsAReplacementCharacter) {
  EXPECT_EQ(parse_json(R"(["a\ud83d", "\uDE00\ud83d\ude00", "\\ud83d"])", "it"),
            Json({"a\uFFFD", "\uFFFD\U0001F600", "\\ud83d"}));
}

TEST(PythonJson, RefusesWhatPythonRefuses) {
  for (const char* text : {"nan", "-NaN", "+Infinity", "Infinityy", "1NaN", "{NaN: 1}", "[NaN"}) {
    EXPECT_THROW(parse_json(text, "it"), InputError) << text;
  }
}

TEST(PythonJson, IsWrittenBackOnlyForPython) {
  const TempDir folder;
  const std::string text = "[\n  NaN,\n  -Infinity,\n  Infinity,\n  \"NaN\",\n  1.5\n]\n";
  write_python_json(folder / "a.json", parse_json(text, "it"));
  EXPECT_EQ(read_text(folder / "a.json"), text);
  write_json(folder / "a.json", parse_json(text, "it"));
  EXPECT_TRUE(Json::accept(read_text(folder / "a.json")));
}

TEST(PythonJson, AByteOrderMarkAndBlankLinesChangeNothing) {
  const TempDir folder;
  write_text(folder / "a.json", "\xEF\xBB\xBF\r\n{\r\n\r\n\"a\": Infinity\r\n}\r\n\r\n");
  EXPECT_EQ(read_json(folder / "a.json"), Json({{"a", HUGE_VAL}}));
}

}  // namespace
}  // namespace bitwright
