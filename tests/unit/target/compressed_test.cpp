#include "codec/compressed.h"

#include "codec/compressed_pack.h"
#include "stored_support.h"
#include "target/compressed/compressed.h"
#include "target/compressed/matcher.h"

namespace bitwright {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const TargetOptions kVllm{.format = Format::CompressedTensors};
const TargetOptions kTransformers{.format = Format::CompressedTensors, .runtime = "transformers"};
const TinyOptions kWide{.layers = 1, .hidden = 256, .intermediate = 256};
const std::vector<std::string> kMix{"int4g32a", "fp8", "int8", "bf16", "nvfp4", "w8a8", "int3g64"};

bool accepts(const Export& run, Role role, const char* type) {
  return run.target->accepts(role, run.target->codec(type));
}

float scalar(const Checkpoint& checkpoint, const std::string& name) {
  float value = 0;
  load_floats(float_type_of(checkpoint.at(name)), checkpoint.at(name).bytes, {&value, 1});
  return value;
}

std::vector<int> numbers(const std::vector<std::byte>& bytes) {
  std::vector<int> values;
  values.reserve(bytes.size());
  for (const std::byte byte : bytes) values.push_back(std::to_integer<int>(byte));
  return values;
}

TEST(Compressed, EveryCodecRoundTrips) {
  Export run(kWide, kVllm);
  for (const Codec& codec : compressed_codecs(FloatType::BF16)) {
    SCOPED_TRACE(codec.name);
    const Assignment assignment = run.assign({codec.name});
    EXPECT_EQ(assignment.at({0, Kind::Key}).name, codec.name);
    run.expect_round_trip(assignment);
    const auto roundings = open_stored_model(run.out, run.source)->input_roundings();
    EXPECT_EQ(roundings.empty(), codec.inputs == InputKind::Float);
    for (const auto& [role, rounding] : roundings) EXPECT_EQ(rounding.kind, codec.inputs);
  }
}

TEST(Compressed, EveryFamilyRoundTripsAMix) {
  for (const std::string family :
       {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid"}) {
    SCOPED_TRACE(family);
    for (const FloatType dtype : {FloatType::F32, FloatType::F16}) {
      Export run({.model_type = family, .layers = 3, .dtype = dtype, .biases = true}, kVllm);
      run.expect_round_trip(run.assign(kMix));
    }
  }
  Export encoder({.edit = remove_head}, kVllm);
  encoder.expect_round_trip(encoder.assign(kMix));
}

TEST(Compressed, OddWidthsRoundTrip) {
  for (const char* family : {"llama", "granitemoehybrid"}) {
    for (const int width : {576, 1856, 172}) {
      Export run({.model_type = family, .layers = 1, .hidden = 128, .intermediate = width},
                 kTransformers);
      for (const char* type : {"int3a", "int4g64a", "int5", "fp8", "fp8block", "nvfp4"}) {
        SCOPED_TRACE(fmt::format("{} {} {}", family, width, type));
        run.expect_round_trip(run.assign({type}));
      }
      EXPECT_TRUE(accepts(run, {0, Kind::Down}, "int3a"));
      EXPECT_EQ(accepts(run, {0, Kind::Down}, "int4g64"), width != 172);
      EXPECT_FALSE(accepts(run, {0, Kind::Down}, "int4g128"));
    }
  }
}

TEST(Compressed, EachModuleMatchesOneEntry) {
  Export run({.layers = 12, .tied = true}, kVllm);
  const Assignment assignment = run.assign(kMix);
  const Json settings = run.write(assignment)["quantization_config"];
  EXPECT_EQ(settings["format"], "mixed-precision");
  std::map<std::string, std::string> planned{{"lm_head", "bf16"}};
  for (const auto& [role, codec] : assignment) {
    const std::string& name = run.source.tensors().at(role).name;
    if (role != kEmbedding) planned[name.substr(0, name.rfind('.'))] = codec.name;
  }
  Json groups = settings["config_groups"];
  groups["bf16"] = {{"targets", settings["ignore"]}};
  std::vector<std::string> modules;
  modules.reserve(planned.size());
  for (const auto& [module, type] : planned) modules.push_back(module);
  for (const auto& [type, group] : groups.items()) {
    const Json alone{{"config_groups", {{type, group}}}};
    const auto matches = match_schemes(alone, modules);
    for (std::size_t i = 0; i < modules.size(); ++i) {
      EXPECT_EQ(matches[i] != nullptr, planned[modules[i]] == type) << modules[i] << " " << type;
    }
  }
  EXPECT_FALSE(run.write(run.assign({"bf16"})).contains("quantization_config"));
}

TEST(Compressed, FusesAsTheRuntimeDoes) {
  const auto sizes = [](const char* family, const TargetOptions& options) {
    std::vector<std::size_t> result;
    const Export run({.model_type = family, .layers = 1}, options);
    for (const auto& unit : run.target->units()) result.push_back(unit.size());
    return result;
  };
  EXPECT_THAT(sizes("llama", kVllm), ElementsAre(1, 1, 3, 1, 2, 1));
  EXPECT_THAT(sizes("granitemoehybrid", kVllm), ElementsAre(1, 1, 3, 1, 2, 1));
  EXPECT_THAT(sizes("granitemoehybrid", kTransformers), ElementsAre(1, 1, 1, 1, 1, 1, 2, 1));

  Export run({}, kVllm);
  Assignment split = run.assign({"int4g32"});
  split[{0, Kind::Value}] = run.target->codec("int8");
  EXPECT_THROW(run.write(split), std::runtime_error);
}

TEST(Compressed, AppliesTheRuntimesLimits) {
  const TinyOptions model{.layers = 1, .hidden = 256, .intermediate = 768};
  const Export one(model, kVllm);
  const Export four(model, {.format = Format::CompressedTensors, .tensor_parallel = 4});
  EXPECT_FALSE(accepts(one, kEmbedding, "int8"));
  EXPECT_TRUE(accepts(one, kHead, "int8"));
  EXPECT_FALSE(accepts(one, kHead, "int4g128a"));
  EXPECT_TRUE(accepts(one, {0, Kind::Down}, "int4g128"));
  EXPECT_FALSE(accepts(four, {0, Kind::Down}, "int4g128"));
  EXPECT_TRUE(accepts(four, {0, Kind::Down}, "int4g64"));
  EXPECT_TRUE(accepts(four, {0, Kind::Up}, "int4g128"));
  EXPECT_TRUE(accepts(one, {0, Kind::Up}, "fp8block"));
  EXPECT_FALSE(accepts(four, {0, Kind::Up}, "fp8block"));

  const TinyOptions odd{.layers = 1, .hidden = 128, .intermediate = 172};
  for (const auto& [kind, type] : {std::pair{Kind::Gate, "fp8block"}, {Kind::Down, "int4"}}) {
    EXPECT_FALSE(accepts(Export(odd, kVllm), {0, kind}, type));
    EXPECT_TRUE(accepts(Export(odd, kTransformers), {0, kind}, type));
  }
  const auto message = [](const TargetOptions& o) { return refusal([&] { Export({}, o); }); };
  EXPECT_THAT(message({.format = kVllm.format, .tensor_parallel = 3}), HasSubstr("4 heads"));
  EXPECT_THAT(message({.format = kVllm.format, .runtime = "mlx-lm"}), HasSubstr("use vllm"));
}

TEST(Compressed, NamesItsCodecsAndSchemes) {
  const Export run({}, kVllm);
  EXPECT_EQ(run.target->codec_for_bits(4, {}).name, "int4g128");
  EXPECT_EQ(run.target->codec_for_bits(3, 32).name, "int3g32");
  EXPECT_EQ(run.target->codec_for_scheme("w4a16_asym").name, "int4g128a");
  EXPECT_THAT(refusal([&] { (void)run.target->codec_for_scheme("W4"); }), HasSubstr("FP8_BLOCK"));
  EXPECT_THAT(refusal([&] { (void)run.target->codec("q4g64"); }), HasSubstr("nvfp4a16"));
  for (const Codec& codec : run.target->default_menu()) {
    EXPECT_THAT(codec.bits, testing::AnyOf(4, 8, 16));
    EXPECT_FALSE(run.target->needs_ranges(run.assign({codec.name})));
  }
}

TEST(Compressed, StoresCalibratedScales) {
  Export run({.layers = 1}, {.format = Format::CompressedTensors, .fp8_cache = true});
  EXPECT_TRUE(run.target->needs_ranges(run.assign({"bf16"})));
  const Assignment assignment = run.assign({"nvfp4"});
  EXPECT_TRUE(Export({}, kVllm).target->needs_ranges(assignment));
  const auto write = [&](bool inputs, bool cache) {
    const auto writer = run.write_tensors(assignment);
    for (const auto& [role, codec] : assignment) {
      if (inputs) writer->write_input_range(role, role.kind == Kind::Key ? 12 : 0);
    }
    if (cache) writer->write_cache_range(0, 896, 0);
    writer->finish();
  };
  EXPECT_THROW(write(false, true), std::runtime_error);
  EXPECT_THROW(write(true, false), std::runtime_error);
  write(true, true);
  const Checkpoint stored(run.out);
  EXPECT_EQ(stored.bytes(), run.target->file_bytes(assignment));
  EXPECT_EQ(scalar(stored, "model.layers.0.self_attn.k_scale"), 2);
  EXPECT_EQ(scalar(stored, "model.layers.0.self_attn.v_scale"), 1);
  const auto roundings = open_stored_model(run.out, run.source)->input_roundings();
  EXPECT_EQ(roundings.at({0, Kind::Value}).global_scale, 448 * 6 / 12);
  EXPECT_EQ(roundings.at({0, Kind::Down}).global_scale, 1);
}

TEST(Compressed, AFusedLayerHasOneGlobalScale) {
  const Export run({}, kVllm);
  const auto writer = run.target->create({run.dir.path()}, run.assign({"nvfp4a16"}));
  const auto write = [&](Role role) {
    writer->write_rows(role, 0, encode(nvfp4_codec({}), read_all(run.source, role), 64));
  };
  write({0, Kind::Gate});
  EXPECT_THROW(write({0, Kind::Up}), std::runtime_error);
}

TEST(CompressedPacking, MatchesHandPackedBytes) {
  const auto integers = pack_compressed({.codec = integer_codec(4, 0, false, FloatType::BF16),
                                         .rows = 2,
                                         .cols = 3,
                                         .codes = {1, 2, 3, 15, 0, 8},
                                         .scales = {1, 2},
                                         .offsets = {3, -4}});
  EXPECT_THAT(numbers(integers.codes), ElementsAre(0x21, 0x03, 0, 0, 0x0F, 0x08, 0, 0));
  EXPECT_THAT(numbers(integers.scales), ElementsAre(0x80, 0x3F, 0x00, 0x40));
  EXPECT_THAT(numbers(integers.zero_points), ElementsAre(0xA5, 0, 0, 0));

  const std::vector<float> row{-6, 0.5, 0, -0.5, 6, 1.5, 0, 0, 0, 0, 0, 0, 0, 0, -3, 4};
  const auto fp4 = pack_compressed(encode(nvfp4_codec({}), row, 16));
  EXPECT_THAT(numbers(fp4.codes), ElementsAre(0x1F, 0x90, 0x37, 0, 0, 0, 0, 0x6D));
  EXPECT_THAT(numbers(fp4.scales), ElementsAre(0x7E));
}

// A folder's worth of one module, "m", as another tool might store it.
class ForeignModule {
 public:
  template <class T>
  void add(const std::string& suffix, Dtype dtype, const std::vector<std::int64_t>& shape,
           const std::vector<T>& values) {
    layouts_.push_back({"m." + suffix, dtype, shape});
    const auto bytes = std::as_bytes(std::span(values));
    contents_.emplace_back(bytes.begin(), bytes.end());
  }

  std::vector<float> decode(const Json& weights) {
    SafetensorsWriter writer(dir_ / "model.safetensors", layouts_);
    for (std::size_t i = 0; i < layouts_.size(); ++i) {
      writer.write(layouts_[i].name, 0, contents_[i]);
    }
    writer.finish();
    const Json group{{"targets", Json::array({"Linear"})}, {"weights", weights}};
    const Checkpoint checkpoint(dir_.path());
    const FolderTensor tensor =
        read_compressed_modules(checkpoint, {{"config_groups", {{"group_0", group}}}})
            .tensors.at(0);
    std::vector<float> values(tensor.shape[0] * tensor.shape[1]);
    tensor.read(0, values);
    return values;
  }

 private:
  TempDir dir_;
  std::vector<TensorLayout> layouts_;
  std::vector<std::vector<std::byte>> contents_;
};

TEST(CompressedReader, Fp8BlocksMayBePartial) {
  constexpr std::int64_t kRows = 192;
  constexpr std::int64_t kCols = 320;
  std::vector<float> weights(kRows * kCols);
  for (std::int64_t i = 0; i < kRows * kCols; ++i) {
    const auto block = i / kCols / 128 * 3 + i % kCols / 128;
    weights[i] = 448.0F * static_cast<float>(1 + block);
  }
  const Codec codec = fp8_codec(128, 128, FloatType::F32, InputKind::Float);
  const auto packed = pack_compressed(encode(codec, weights, kCols));
  std::vector<float> scales(packed.scales.size() / 4);
  load_floats(FloatType::F32, packed.scales, scales);
  EXPECT_THAT(scales, ElementsAre(1, 2, 3, 4, 5, 6));
  ForeignModule module;
  module.add("weight", Dtype::F8_E4M3, {kRows, kCols}, packed.codes);
  module.add("weight_scale", Dtype::F32, {2, 3}, scales);
  EXPECT_EQ(
      module.decode({{"type", "float"}, {"strategy", "block"}, {"block_structure", {128, 128}}}),
      weights);
}

TEST(CompressedReader, TakesOneScaleForATensor) {
  ForeignModule module;
  module.add<std::int8_t>("weight", Dtype::I8, {2, 2}, {-128, -1, 0, 127});
  module.add<float>("weight_scale", Dtype::F32, {1}, {0.5});
  EXPECT_THAT(module.decode({{"strategy", "tensor"}}), ElementsAre(-64, -0.5, 0, 63.5));
}

TEST(CompressedReader, FollowsGroupIndices) {
  const auto decode_with = [](const std::vector<std::int32_t>& indices) {
    ForeignModule module;
    module.add<std::uint32_t>("weight_packed", Dtype::I32, {1, 1}, {0x7BA9});
    module.add<std::int64_t>("weight_shape", Dtype::I64, {2}, {1, 4});
    module.add<float>("weight_scale", Dtype::F32, {1, 2}, {1, 10});
    module.add("weight_g_idx", Dtype::I32, {4}, indices);
    return module.decode({{"num_bits", 4}, {"strategy", "group"}, {"group_size", 2}});
  };
  EXPECT_THAT(decode_with({1, 0, 0, 1}), ElementsAre(10, 2, 3, -10));
  EXPECT_THAT(refusal([&] { decode_with({1, 0, 2, 1}); }), HasSubstr("m.weight_g_idx"));
}

TEST(CompressedReader, PrefersNamesThenPatternsThenClasses) {
  const Json settings = parse_json(R"({"ignore": ["re:.*head"], "config_groups": {
      "a": {"targets": ["Linear"]}, "b": {"targets": ["re:x\\."]}, "c": {"targets": ["x.1"]}}})",
                                   "test");
  const Json& groups = settings["config_groups"];
  EXPECT_THAT(match_schemes(settings, {"x.1", "x.2", "y.x.2", "x.head", "model.embed_tokens"}),
              ElementsAre(&groups["c"], &groups["b"], &groups["a"], nullptr, nullptr));
}

TEST(CompressedReader, RefusesWhatItCannotRunByName) {
  Export run({}, kVllm);
  const std::vector<std::tuple<std::string, Json, std::string>> cases{
      {"/config_groups/int4g32/weights/num_bits", 8, "config.json implies"},
      {"/config_groups/int4g32/weights/group_size", 64, "weight_scale"},
      {"/config_groups/int4g32/weights/symmetric", false, "weight_zero_point"},
      {"/config_groups/int4g32/weights/type", "float", "not a packed"},
      {"/config_groups/int4g32/weights/num_bits", "4", "malformed"},
      {"/config_groups/int4g32/input_activations", {{"dynamic", false}}, "static scales"},
      {"/config_groups/int4g32/targets/0", "re:(", "cannot be read"},
      {"/config_groups/int4g32/targets/0", "re:" + std::string(5000, '('), "4096"},
      {"/ignore/0", "lm_head", "no scheme"},
      {"/transform_config", {{"config_groups", 1}}, "transform_config"},
      {"/sparsity_config", {{"format", "sparse-24-bitmask"}}, "sparsity_config"},
      {"/sparsity_config", Json::object(), "accepted"},
  };
  for (const auto& [pointer, value, message] : cases) {
    run.write(run.assign({"int4g32"}));
    edit_config(run.out, [&](Json& config) {
      config["quantization_config"][Json::json_pointer(pointer)] = value;
    });
    EXPECT_THAT(run.refusal_of_out(), HasSubstr(message)) << pointer;
  }
}

}  // namespace
}  // namespace bitwright
