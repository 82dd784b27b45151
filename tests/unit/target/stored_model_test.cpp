#include "stored_support.h"

namespace bitwright {
namespace {

using testing::HasSubstr;

constexpr std::array kFolderFormats{Format::Mlx, Format::CompressedTensors};

std::string refusal_of(const TinyOptions& source, const TinyOptions& stored) {
  const TempDir dir;
  write_tiny_model(dir / "source", source);
  write_tiny_model(dir / "stored", stored);
  return refusal([&] { open_stored_model(dir / "stored", Source(dir / "source", identify)); });
}

TEST(StoredModel, ReadsAFloatCheckpoint) {
  const TempDir dir;
  write_tiny_model(dir.path(), {.model_type = "granitemoehybrid", .biases = true, .shards = 3});
  const Source source(dir.path(), identify);
  const auto stored = open_stored_model(dir.path(), source);
  for (const auto& [role, tensor] : source.tensors()) {
    EXPECT_EQ(read_all(*stored, role), read_all(source, role));
  }
  const ModelSummary summary = summarize_model(dir.path());
  EXPECT_EQ(summary.format, "safetensors");
  EXPECT_EQ(summary.architecture, "granitemoehybrid");
  EXPECT_GT(summary.bytes, 4 * source.parameters());
}

TEST(StoredModel, RefusesAnotherModel) {
  EXPECT_THAT(refusal_of({}, {.layers = 1}), HasSubstr("has no tensor model.layers.1."));
  EXPECT_THAT(refusal_of({}, {.layers = 3}), HasSubstr("model.layers.2."));
  EXPECT_THAT(refusal_of({}, {.biases = true}), HasSubstr("which the source lacks"));
  EXPECT_THAT(refusal_of({}, {.intermediate = 96}), HasSubstr("[96, 64]"));
  EXPECT_THAT(refusal_of({}, {.tied = true}), HasSubstr("lm_head"));
  const auto mark = [](TinyModel& model) {
    model.config["quantization_config"] = {{"quant_method", "awq"}};
  };
  EXPECT_THAT(refusal_of({}, {.edit = mark}), HasSubstr("awq"));
}

TEST(StoredModel, MayStoreAHeadThatTheSourceTies) {
  const TempDir dir;
  write_tiny_model(dir / "source", {.tied = true});
  const TinyModel untied = write_tiny_model(dir / "stored");
  const auto stored = open_stored_model(dir / "stored", Source(dir / "source", identify));
  EXPECT_EQ(read_all(*stored, kHead), untied.tensors.at("lm_head.weight").values);
}

TEST(StoredModel, RefusesToDecodeANaN) {
  const TempDir dir;
  write_tiny_model(dir / "source");
  write_tiny_model(dir / "stored",
                   {.edit = [](TinyModel& m) { m.tensors["lm_head.weight"].values[9] = NAN; }});
  const auto stored = open_stored_model(dir / "stored", Source(dir / "source", identify));
  EXPECT_THAT(refusal([&] { read_all(*stored, kHead); }), HasSubstr("lm_head.weight"));
}

TEST(StoredModel, FindsTheOneGgufOfAFolder) {
  Export run({}, {.format = Format::Gguf, .model_name = "tiny", .file_name = "tiny.gguf"});
  Assignment assignment;
  for (const auto& unit : run.target->units()) assignment[unit[0]] = run.target->codec("Q8_0");
  run.write_tensors(assignment)->finish();
  write_text(run.out / "mmproj-tiny.gguf", "a vision tower");
  write_text(run.out / "other-00002-of-00002.gguf", "a later part");
  EXPECT_EQ(summarize_model(run.out).format, "gguf");
  EXPECT_EQ(open_stored_model(run.out, run.source)->bytes(),
            summarize_model(run.out / "tiny.gguf").bytes);
  fs::copy_file(run.out / "tiny.gguf", run.out / "Second.GGUF");
  EXPECT_THAT(run.refusal_of_out(), HasSubstr("Second.GGUF, tiny.gguf"));
}

TEST(StoredModel, SaysWhatAPathIsNot) {
  const TempDir dir;
  const auto message = [](const fs::path& path) { return refusal([&] { summarize_model(path); }); };
  EXPECT_THAT(message(dir / "absent"), HasSubstr("does not exist"));
  EXPECT_THAT(message(dir.path()), HasSubstr("holds no"));
  write_tiny_model(dir.path());
  EXPECT_THAT(message(dir / "model.safetensors"), HasSubstr("give the folder"));
  write_text(dir / "config.json", "[]");
  EXPECT_THAT(message(dir.path()), HasSubstr("config.json"));
}

TEST(FolderTarget, CopiesSideFilesAndNoLocalPath) {
  const auto add_paths = [](TinyModel& model) {
    model.config["_name_or_path"] = "/home/someone/model";
    model.config["extra"] = {{"_name_or_path", "/home/someone/other"}};
  };
  for (const Format format : kFolderFormats) {
    Export run({.edit = add_paths}, {.format = format});
    const fs::path& from = run.source.folder();
    fs::create_directory(from / "additional_chat_templates");
    const std::array names{"chat_template.jinja", "LICENSE.txt", "generation_config.json",
                           "additional_chat_templates/tools.jinja"};
    const std::string text = "\xEF\xBB\xBF{ }\r\n";
    write_text(run.dir / "blob", text);
    for (const char* name : names) {  // as in the Hub's cache
      fs::remove(from / name);
      fs::create_symlink(run.dir / "blob", from / name);
    }
    write_text(from / "notes.txt", "private");

    EXPECT_THAT(run.write(run.assign({"bf16"})).dump(), testing::Not(HasSubstr("someone")));
    for (const char* name : names) {
      EXPECT_FALSE(fs::is_symlink(run.out / name)) << name;
      // Python must be able to read all but the licence, so they lose the byte-order mark. A
      // template loses its CR too.
      const std::map<fs::path, std::string> wanted{
          {".txt", text}, {".json", "{ }\r\n"}, {".jinja", "{ }\n"}};
      const std::span bytes = std::as_bytes(std::span(wanted.at(fs::path(name).extension())));
      EXPECT_TRUE(std::ranges::equal(MappedFile(run.out / name).bytes(), bytes)) << name;
    }
    EXPECT_EQ(read_text(run.out / "tokenizer.json"), read_text(from / "tokenizer.json"));
    EXPECT_FALSE(fs::exists(run.out / "notes.txt"));
  }
}

TEST(FolderTarget, WritesUsualNamesWhateverTheSourceCallsThem) {
  const auto rename = [](TinyModel& model) {
    remove_head(model);
    std::map<std::string, TinyTensor> tensors;
    for (const auto& [name, tensor] : model.tensors) {
      tensors[name == "embed_tokens.weight" ? "lm_head.weight" : "model.text_model." + name] =
          tensor;
    }
    model.tensors = tensors;
  };
  for (const Format format : kFolderFormats) {
    Export run({.tied = true, .edit = rename}, {.format = format});
    run.expect_round_trip(run.assign({"bf16"}));
    const Checkpoint stored(run.out);
    const TinyModel usual = make_tiny_model({.tied = true});
    EXPECT_EQ(stored.tensors().size(), usual.tensors.size());
    for (const auto& [name, tensor] : usual.tensors) EXPECT_NE(stored.find(name), nullptr) << name;
  }
}

TEST(FolderTarget, WillNotFinishWithRowsLeftOut) {
  for (const Format format : kFolderFormats) {
    const Export run({}, {.format = format});
    fs::create_directory(run.dir / "out");
    EXPECT_THROW(run.target->create({run.dir / "out"}, run.assign({"bf16"}))->finish(),
                 std::runtime_error);
    EXPECT_FALSE(fs::exists(run.dir / "out" / "config.json"));
  }
}

}  // namespace
}  // namespace bitwright
