#include "checkpoint/safetensors.h"

#include <gmock/gmock.h>

#include <array>
#include <bit>

#include "base/random.h"
#include "checkpoint/safetensors_writer.h"
#include "support/refusal.h"
#include "support/temp_dir.h"

namespace bitwright {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string file_of(const std::string& header, const std::string& data) {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.data(), length.size()) + header + data;
}

std::string entry(const std::string& name, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"U8","shape":[{}],"data_offsets":[{},{}]}})", name,
                     end - begin, begin, end);
}

std::string file_with(const std::string& name, const std::string& data) {
  return file_of("{" + entry(name, 0, static_cast<int>(data.size())) + "}", data);
}

const std::string kSample = file_of(
    R"({"__metadata__":{"format":"pt"},"matrix":{"dtype":"BF16","shape":[2,3],"data_offsets":[4,16]},)"
    R"("empty":{"dtype":"I64","shape":[0,5],"data_offsets":[4,4]},)"
    R"("scalar":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}   )",
    "abcdEFGHIJKLMNOP");

TEST(ParseSafetensors, ReadsMatricesScalarsAndEmptyTensors) {
  const SafetensorsContents contents = parse_safetensors(bytes_of(kSample), "f");
  EXPECT_THAT(contents.metadata, ElementsAre(testing::Pair("format", "pt")));
  ASSERT_EQ(contents.tensors.size(), 3);
  EXPECT_EQ(text_of(contents.tensors[0].bytes), "abcd");
  EXPECT_EQ(contents.tensors[1].elements(), 0);
  const StoredTensor& matrix = contents.tensors[2];
  EXPECT_EQ(matrix.name, "matrix");
  EXPECT_EQ(matrix.dtype, Dtype::BF16);
  EXPECT_THAT(matrix.shape, ElementsAre(2, 3));
  EXPECT_EQ(text_of(matrix.bytes), "EFGHIJKLMNOP");
}

TEST(ParseSafetensors, NamesWhatIsWrong) {
  const auto one = [](const char* dtype, const char* shape, const char* offsets) {
    return file_of(fmt::format(R"({{"t":{{"dtype":{},"shape":{},"data_offsets":{}}}}})", dtype,
                               shape, offsets),
                   "abcd");
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "cut short"},
      {"<!DOCTYPE html><html>", "not a safetensors file"},
      {file_of("{]", ""), "not valid UTF-8 JSON"},
      {file_of("[]", ""), "not a JSON object"},
      {file_of(std::string(100000, '['), ""), "nests deeper"},
      {file_of(R"({"t":3})", ""), "t needs a dtype"},
      {file_of(R"({"__metadata__":{"a":1}})", ""), "strings to strings"},
      {one("8", "[4]", "[0,4]"), "t needs a dtype"},
      {one(R"("Q4")", "[4]", "[0,4]"), "unsupported type Q4"},
      {one(R"("U8")", "[-2,-2]", "[0,4]"), "t needs a dtype"},
      {one(R"("U8")", "[4]", "[18446744073709551612,0]"), "t needs a dtype"},
      {one(R"("U8")", "[4]", "[4,0]"), "do not fit"},
      {one(R"("F32")", "[4611686018427387905]", "[0,4]"), "do not fit"},
      {one(R"("U8")", "[5]", "[0,5]"), "t passes its end by 1"},
      {one(R"("U8")", "[3]", "[1,4]"), "gap before t"},
      {one(R"("U8")", "[3]", "[0,3]"), "1 bytes after its last tensor"},
      {file_of("{" + entry("a", 0, 3) + "," + entry("b", 2, 4) + "}", "abcd"), "b overlaps"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT(refusal([&] { parse_safetensors(bytes_of(row.first), "my-file"); }),
                AllOf(HasSubstr("my-file"), HasSubstr(row.second)));
  }
}

TEST(ParseSafetensors, RefusesEveryTruncation) {
  for (std::size_t size = 0; size < kSample.size(); ++size) {
    EXPECT_THAT(refusal([&] { parse_safetensors(bytes_of(kSample).first(size), "f"); }),
                HasSubstr("cut short"));
  }
}

TEST(ParseSafetensors, AMutatedFileIsRefusedOrStaysInBounds) {
  constexpr std::string_view kLikely = "0123456789-.e,:[]{}\"\\ ";
  int accepted = 0;
  for (std::uint64_t trial = 0; trial < 20000; ++trial) {
    std::string file = kSample;
    for (std::uint64_t edit = 0; edit <= trial % 3; ++edit) {
      const std::uint64_t draw = keyed_bits({trial, edit, 1});
      file[keyed_bits({trial, edit}) % file.size()] =
          trial % 2 == 0 ? kLikely[draw % kLikely.size()] : static_cast<char>(draw);
    }
    SafetensorsContents contents;
    if (refusal([&] { contents = parse_safetensors(bytes_of(file), "f"); }) != "accepted") continue;
    ++accepted;
    std::string data;
    for (const StoredTensor& tensor : contents.tensors) {
      std::int64_t elements = 1;
      for (const std::int64_t extent : tensor.shape) elements *= extent;
      ASSERT_EQ(elements * byte_width(tensor.dtype), std::ssize(tensor.bytes)) << trial;
      data += text_of(tensor.bytes);
    }
    ASSERT_EQ(data, file.substr(file.size() - 16)) << trial;
  }
  EXPECT_GT(accepted, 500);
}

class FolderTest : public testing::Test {
 protected:
  void index(const std::vector<std::string>& shards) {
    std::string map;
    for (const std::string& shard : shards) {
      map += fmt::format(R"({}"t{}":"{}")", map.empty() ? "" : ",", map.size(), shard);
    }
    write_text(folder / kShardIndex, R"({"weight_map":{)" + map + "}}");
  }

  [[nodiscard]] std::vector<std::string> names(
      Checkpoint::Shards shards = Checkpoint::Shards::Indexed) const {
    const Checkpoint checkpoint(folder.path(), shards);
    std::vector<std::string> found;
    for (const StoredTensor& tensor : checkpoint.tensors()) found.push_back(tensor.name);
    return found;
  }

  [[nodiscard]] std::string problem() const {
    return refusal([&] { Checkpoint checkpoint(folder.path()); });
  }

  TempDir folder;
};

TEST_F(FolderTest, ChoosesFilesAsTheLoadersDo) {
  write_text(folder / "consolidated.safetensors", file_with("consolidated", "x"));
  EXPECT_THAT(problem(), HasSubstr("holds no model*.safetensors"));
  write_text(folder / "model-1.safetensors", file_with("b", "x"));
  write_text(folder / "model-2.safetensors", file_with("a", "x"));
  EXPECT_THAT(names(), ElementsAre("a", "b"));
  index({"model-1.safetensors"});
  EXPECT_THAT(names(), ElementsAre("b"));
  write_text(folder / "model.safetensors", file_with("single", "x"));
  EXPECT_THAT(names(), ElementsAre("single"));
  EXPECT_THAT(names(Checkpoint::Shards::ByName), ElementsAre("a", "b", "single"));
}

TEST_F(FolderTest, FindsTensorsThroughLinksAndOutlivesItsOriginal) {
  const TempDir blobs;
  write_text(blobs / "blob", kSample);
  fs::create_symlink(blobs / "blob", folder / kSingleShard);
  auto original = std::make_unique<Checkpoint>(folder.path());
  const Checkpoint copy = *original;
  original.reset();
  EXPECT_EQ(text_of(copy.at("scalar").bytes), "abcd");
  EXPECT_EQ(copy.find("scala"), nullptr);
  EXPECT_THAT(refusal([&] { std::ignore = copy.at("zero"); }), HasSubstr("no tensor named zero"));
  EXPECT_EQ(copy.bytes(), std::ssize(kSample));
}

TEST_F(FolderTest, ListsEveryBadShardAtOnce) {
  write_text(folder / "fine", kSample);
  write_text(folder / "short", kSample.substr(0, kSample.size() - 1));
  write_text(folder / "pointer",
             "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
  write_text(folder / "tangled",
             file_of("{" + entry("a", 0, 2) + "," + entry("b", 0, 2) + "}", "ab"));
  index({"fine", "short", "pointer", "tangled", "absent"});
  EXPECT_THAT(problem(),
              AllOf(HasSubstr("/short is cut short"), HasSubstr("/pointer is a Git LFS pointer"),
                    HasSubstr("/tangled: b overlaps"), HasSubstr("/absent: No such file"),
                    Not(HasSubstr("/fine"))));
}

TEST_F(FolderTest, RefusesAShardOutsideTheFolder) {
  const TempDir outside;
  write_text(outside / "w", kSample);
  for (const fs::path& name :
       {outside / "w", ".." / outside.path().filename() / "w", fs::path("..")}) {
    index({name.string()});
    EXPECT_THAT(problem(), AllOf(HasSubstr(name.string()), HasSubstr("not a file in its folder")));
  }
}

TEST_F(FolderTest, RefusesAnIndexWithoutAMap) {
  for (const char* text : {"[]", "{}", R"({"weight_map":{}})", R"({"weight_map":{"a":1}})"}) {
    write_text(folder / kShardIndex, text);
    EXPECT_THAT(problem(), HasSubstr("needs a weight_map"));
  }
}

TEST_F(FolderTest, AllowsARepeatedTensorOnlyIfItIsTheSame) {
  write_text(folder / "model-1.safetensors", file_with("a", "xy"));
  write_text(folder / "model-2.safetensors", file_with("a", "xy"));
  EXPECT_THAT(names(), ElementsAre("a"));
  write_text(folder / "model-2.safetensors", file_with("a", "xz"));
  EXPECT_THAT(problem(), HasSubstr("different tensors named a"));
}

TEST_F(FolderTest, WriterMakesTheDocumentedLayout) {
  SafetensorsWriter writer(folder / "f", {{"a", Dtype::U8, {1}}, {"b", Dtype::F16, {1, 1}}},
                           {{"k", "v"}});
  writer.write("a", 0, bytes_of("A"));
  writer.write("b", 0, bytes_of("BB"));
  writer.finish();
  EXPECT_EQ(
      read_text(folder / "f"),
      file_of(R"({"__metadata__":{"k":"v"},"a":{"data_offsets":[2,3],"dtype":"U8","shape":[1]},)"
              R"("b":{"data_offsets":[0,2],"dtype":"F16","shape":[1,1]}}   )",
              "BBA"));
}

TEST_F(FolderTest, RandomFilesReadBackAlignedAndAtThePredictedSize) {
  for (std::uint64_t trial = 0; trial < 40; ++trial) {
    std::vector<TensorLayout> layouts;
    std::vector<std::string> contents;
    for (std::uint64_t i = 0; i < trial % 9; ++i) {
      TensorLayout layout{fmt::format("t\"é{}", i),
                          static_cast<Dtype>(keyed_bits({trial, i}) % 16)};
      std::size_t size = byte_width(layout.dtype);
      for (std::uint64_t axis = 0; axis < i % 4; ++axis) {
        size *= layout.shape.emplace_back(keyed_bits({trial, i, axis}) % 6);
      }
      std::string& content = contents.emplace_back();
      while (content.size() < size) content += static_cast<char>(keyed_bits({i, content.size()}));
      layouts.push_back(layout);
    }
    SafetensorsWriter writer(folder / kSingleShard, layouts);
    for (std::size_t i = layouts.size(); i-- > 0;) {
      const std::int64_t cut = std::ssize(contents[i]) / 3;
      writer.write(layouts[i].name, cut, bytes_of(contents[i]).subspan(cut));
      writer.write(layouts[i].name, 0, bytes_of(contents[i]).first(cut));
    }
    writer.finish();

    const Checkpoint checkpoint(folder.path());
    EXPECT_EQ(checkpoint.bytes(), safetensors_bytes(layouts));
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      const StoredTensor& tensor = checkpoint.at(layouts[i].name);
      EXPECT_EQ(tensor.dtype, layouts[i].dtype);
      EXPECT_EQ(tensor.shape, layouts[i].shape);
      EXPECT_EQ(text_of(tensor.bytes), contents[i]);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.bytes.data()) % byte_width(tensor.dtype),
                0);
    }
  }
}

TEST_F(FolderTest, WriterFindsAHoleWhereverItIs) {
  for (std::int64_t hole = 0; hole < 4; ++hole) {
    SafetensorsWriter writer(folder / "f", {{"t", Dtype::U8, {4}}});
    for (std::int64_t i = 0; i < 8; ++i) {  // twice over, so that a count of bytes would not do
      if (i % 4 != hole) writer.write("t", i % 4, bytes_of("x"));
    }
    EXPECT_THAT([&] { writer.finish(); }, ThrowsMessage<std::runtime_error>(
                                              HasSubstr(fmt::format("byte {} of tensor t", hole))));
  }
}

TEST_F(FolderTest, WriterKeepsWritesInsideTheirTensor) {
  const TensorLayout layout{"t", Dtype::U8, {4}};
  SafetensorsWriter writer(folder / "f", {layout});
  EXPECT_THROW(writer.write("t", 3, bytes_of("xy")), std::runtime_error);
  EXPECT_THROW(writer.write("t", -1, bytes_of("x")), std::runtime_error);
  EXPECT_THROW(writer.write("u", 0, bytes_of("x")), std::runtime_error);
  EXPECT_THROW(safetensors_bytes({layout, layout}), std::runtime_error);
}

}  // namespace
}  // namespace bitwright
