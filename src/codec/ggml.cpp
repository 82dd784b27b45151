#include "codec/ggml.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/error.h"
#include "codec/ggml_codebooks.h"
#include "codec/ggml_layout.h"

namespace bitwright {
namespace {

constexpr auto kTypes = std::to_array<GgmlType>({
    {0, "f32", 1, 4},         {1, "f16", 1, 2},         {2, "Q4_0", 32, 18},
    {3, "Q4_1", 32, 20},      {6, "Q5_0", 32, 22},      {7, "Q5_1", 32, 24},
    {8, "Q8_0", 32, 34},      {9, "Q8_1", 32, 36},      {10, "Q2_K", 256, 84},
    {11, "Q3_K", 256, 110},   {12, "Q4_K", 256, 144},   {13, "Q5_K", 256, 176},
    {14, "Q6_K", 256, 210},   {15, "Q8_K", 256, 292},   {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74},  {18, "IQ3_XXS", 256, 98}, {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18},   {21, "IQ3_S", 256, 110},  {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136}, {24, "i8", 1, 1},         {25, "i16", 1, 2},
    {26, "i32", 1, 4},        {27, "i64", 1, 8},        {28, "f64", 1, 8},
    {29, "IQ1_M", 256, 56},   {30, "bf16", 1, 2},       {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},   {39, "MXFP4", 32, 17},    {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18},    {42, "Q2_0", 64, 18},
});

}  // namespace

const GgmlType* find_ggml_type(std::uint32_t id) {
  const auto found = std::ranges::find(kTypes, id, &GgmlType::id);
  return found == kTypes.end() ? nullptr : &*found;
}

std::span<const Codec> ggml_codecs() {
  static const std::vector<Codec> codecs = [] {
    std::vector<Codec> all = ggml_codebook_codecs();
    for (const GgmlLayout& layout : ggml_layouts()) all.push_back(layout.codec);
    for (const FloatType type : {FloatType::F16, FloatType::BF16, FloatType::F32}) {
      all.push_back(float_codec(type));
    }
    return all;
  }();
  return codecs;
}

const Codec* find_ggml_codec(std::string_view name) {
  for (const Codec& codec : ggml_codecs()) {
    if (strcasecmp(codec.name.c_str(), std::string(name).c_str()) == 0) return &codec;
  }
  return nullptr;
}

const GgmlType& ggml_type(const Codec& codec) {
  const auto found = std::ranges::find(kTypes, codec.name, &GgmlType::name);
  if (found == kTypes.end()) fail("{} is not a ggml type", codec.name);
  return *found;
}

}  // namespace bitwright
