#include "codec/ggml_codebooks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "codec/ggml.h"
#include "codec/ggml_layout.h"
#include "kernels/codebook.h"

namespace bitwright {
namespace {

using kernels::kOctet;
using kernels::kWordShift;
using kernels::Spelling;

constexpr int kBlock = 256;

// Where a block keeps a list of numbers, in bits from its start. They lie `stride` apart in runs.
struct Field {
  int byte = 0;
  int bit = 0;
  int width = 0;
  int stride = width;
  int run = kBlock;
  int run_stride = 0;

  void put(int index, unsigned value, std::byte* block) const {
    const int at = 8 * byte + bit + index / run * run_stride + index % run * stride;
    for (unsigned rest = (value & ((1U << width) - 1)) << at % 8, i = at / 8; rest != 0; rest >>= 8)
      block[i++] |= static_cast<std::byte>(rest);
  }
};

// A block has an F16. A group's scale is that times 2 x step + 1.
struct Layout {
  const char* name;
  int bits;
  int word;
  int group;
  Field low;    // bits of each word's index
  Field high;   // the rest of them
  Field signs;  // of an octet's levels, where with seven the eighth makes them even; or of a shift
  Field steps;
  Field unit{0, 0, 16};  // the pieces of the F16

  [[nodiscard]] bool shifts() const { return signs.width == 1; }

  [[nodiscard]] Spelling spelling() const {
    if (shifts()) return group == kernels::kWordGroup ? Spelling::GroupShift : Spelling::OctetShift;
    return signs.width < kOctet ? Spelling::EvenSigns : Spelling::AnySigns;
  }

  void put_word(int place, unsigned index, std::byte* block) const {
    low.put(place, index, block);
    high.put(place, index >> low.width, block);
  }

  void put_unit(float value, std::byte* block) const {
    std::array<std::byte, 2> half{};
    store_half(value, half.data());
    for (int piece = 0; piece * unit.width < 16; ++piece)
      unit.put(piece, std::bit_cast<std::uint16_t>(half) >> (piece * unit.width), block);
  }
};

// clang-format off
constexpr auto kLayouts = std::to_array<Layout>({
    // name, bits, word, group, then each Field as {byte, bit, width, stride, run, run stride}
    {"IQ1_S",   1, 8, 32, {2, 0, 8}, {34, 0, 3, 3, 4, 16}, {35, 7, 1, 16},       {35, 4, 3, 16}},
    {"IQ1_M",   1, 8, 16, {0, 0, 8}, {32, 0, 3, 4}, {32, 3, 1, 4}, {48, 0, 3, 3, 4, 16}, {49, 4, 4, 16}},
    {"IQ2_XXS", 2, 8, 32, {2, 0, 8, 8, 4, 64}, {},         {6, 0, 7, 7, 4, 64},  {9, 4, 4, 64}},
    {"IQ2_XS",  2, 8, 16, {2, 0, 9, 16},       {},         {3, 1, 7, 16},        {66, 0, 4}},
    {"IQ2_S",   2, 8, 16, {2, 0, 8},           {66, 0, 2}, {34, 0, 8},           {74, 0, 4}},
    {"IQ3_XXS", 3, 4, 32, {2, 0, 8},           {},         {66, 0, 7, 7, 4, 32}, {69, 4, 4, 32}},
    {"IQ3_S",   3, 4, 32, {2, 0, 8},           {66, 0, 1}, {74, 0, 8},           {106, 0, 4}},
});
// clang-format on

// The codebooks are part of the format, so each word is read from ggml's own decoder.
std::vector<float> read_words(const Layout& layout) {
  const GgmlType type = ggml_type({.name = layout.name});
  const int count = 1 << (layout.low.width + layout.high.width);
  const int in_block = kBlock / layout.word;
  std::vector<std::byte> bytes(type.bytes(std::int64_t{count} * layout.word));
  for (int index = 0; index < count; ++index) {
    std::byte* block = &bytes[type.bytes(std::int64_t{index} * layout.word)];
    layout.put_unit(1, block);
    layout.put_word(index % in_block, index, block);
  }
  std::vector<float> words(std::int64_t{count} * layout.word);
  decode_ggml(type, bytes, words);
  for (float& level : words) level -= layout.shifts() ? kWordShift : 0;
  return words;
}

class CodebookType {
 public:
  explicit CodebookType(const Layout& layout)
      : layout_(layout),
        book_{.width = layout.word, .spelling = layout.spelling(), .words = read_words(layout)} {
    const std::vector<float>& words = book_.words;
    const std::set distinct(words.begin(), words.end());
    book_.digits.assign(distinct.begin(), distinct.end());
    book_.strength = std::sqrt(std::inner_product(words.begin(), words.end(), words.begin(), 0.0F) /
                               static_cast<float>(words.size()));
    // Three digits cannot follow a peak without losing the rest of the group.
    book_.reach = book_.digits.back() * (layout.shifts() ? 2.25F : 1);
    for (const float digit : distinct) {
      table_.push_back(layout.shifts() ? digit - kWordShift : -digit);
      table_.push_back(layout.shifts() ? digit + kWordShift : digit);
    }
    std::ranges::sort(table_);
    index_words();
  }

  [[nodiscard]] Codec codec() const {
    return {.name = layout_.name,
            .bits = layout_.bits,
            .levels = {.kind = Levels::Kind::Table,
                       .low = table_.front(),
                       .high = table_.back(),
                       .table = table_},
            .group = layout_.group,
            .block = kBlock,
            .scale = ScaleKind::Nested,
            .step_low = 1,
            .step_high = (2 << layout_.steps.width) - 1,
            .inputs = InputKind::Int8In256,
            .codebook = &book_};
  }

  [[nodiscard]] bool is(const Codec& codec) const { return codec.codebook == &book_; }

  // Fails on anything that the file could not hold.
  void pack(const Quantized& quantized, std::int64_t block, std::byte* out) const {
    const float unit = quantized.block_scales[block];
    layout_.put_unit(unit, out);
    const int groups = kBlock / layout_.group;
    for (int group = 0; group < groups; ++group)
      layout_.steps.put(group, step_of(quantized.scales[block * groups + group], unit), out);
    const std::uint8_t* codes = &quantized.codes[block * kBlock];
    for (int first = 0; first < kBlock; first += book_.width)
      layout_.put_word(first / book_.width, word_of(codes + first), out);
    const int run = book_.spelling == Spelling::GroupShift ? layout_.group : kOctet;
    for (int first = 0; first < kBlock; first += run) {
      layout_.signs.put(first / run,
                        layout_.shifts() ? shift_of(codes + first, run) : signs_of(codes + first),
                        out);
    }
  }

 private:
  [[nodiscard]] int base() const { return static_cast<int>(book_.digits.size()); }

  void index_words() {
    const auto half_count = static_cast<int>(std::lround(std::pow(base(), book_.width / 2)));
    index_of_.assign(std::int64_t{half_count} * half_count, -1);
    for (std::size_t first = 0; first < book_.words.size(); first += book_.width) {
      int spelling = 0;
      for (int j = book_.width - 1; j >= 0; --j) {
        const auto digit = std::ranges::find(book_.digits, book_.words[first + j]);
        spelling = spelling * base() + static_cast<int>(digit - book_.digits.begin());
      }
      index_of_[spelling] = static_cast<int>(book_.halves.size());
      book_.halves.push_back({static_cast<std::uint8_t>(spelling % half_count),
                              static_cast<std::uint8_t>(spelling / half_count)});
    }
  }

  [[nodiscard]] unsigned step_of(float scale, float unit) const {
    const float step = unit == 0 ? 0 : (scale / unit - 1) / 2;
    const unsigned whole = step >= 0 && step < static_cast<float>(1 << layout_.steps.width)
                               ? static_cast<unsigned>(step)
                               : 0;
    if (unit * static_cast<float>(2 * whole + 1) != scale)
      fail("{} cannot store {} in odd steps of {}", layout_.name, scale, unit);
    return whole;
  }

  [[nodiscard]] unsigned word_of(const std::uint8_t* codes) const {
    int spelling = 0;
    for (int j = book_.width - 1; j >= 0; --j) {
      const int magnitude = std::max(codes[j] - base(), base() - 1 - codes[j]);
      spelling = spelling * base() + (layout_.shifts() ? codes[j] / 2 : magnitude);
    }
    if (index_of_.at(spelling) < 0) fail("{} has no such word", layout_.name);
    return index_of_[spelling];
  }

  [[nodiscard]] unsigned shift_of(const std::uint8_t* codes, int run) const {
    if (std::any_of(codes, codes + run, [&](int code) { return code % 2 != codes[0] % 2; }))
      fail("{} cannot shift adjacent levels both ways", layout_.name);
    return 1 - codes[0] % 2;
  }

  [[nodiscard]] unsigned signs_of(const std::uint8_t* codes) const {
    unsigned signs = 0;
    for (int j = 0; j < kOctet; ++j) signs |= static_cast<unsigned>(codes[j] < base()) << j;
    if (book_.spelling == Spelling::EvenSigns && std::popcount(signs) % 2 != 0)
      fail("{} cannot store an odd number of minus signs", layout_.name);
    return signs;
  }

  const Layout& layout_;
  kernels::Codebook book_;
  std::vector<float> table_;   // the digits, with either sign or either shift
  std::vector<int> index_of_;  // by spelling; -1 where that is no word
};

std::span<const CodebookType> codebook_types() {
  static const std::vector<CodebookType> types(kLayouts.begin(), kLayouts.end());
  return types;
}

}  // namespace

std::vector<Codec> ggml_codebook_codecs() {
  std::vector<Codec> codecs;
  for (const CodebookType& type : codebook_types()) codecs.push_back(type.codec());
  return codecs;
}

void pack_codebook_blocks(const Quantized& quantized, std::int64_t first,
                          std::span<std::byte> bytes) {
  const CodebookType& type = *std::ranges::find_if(
      codebook_types(), [&](const CodebookType& other) { return other.is(quantized.codec); });
  const int size = ggml_type(quantized.codec).block_bytes;
  std::ranges::fill(bytes, std::byte{0});
  for (std::int64_t i = 0; i * size < std::ssize(bytes); ++i)
    type.pack(quantized, first / kBlock + i, &bytes[i * size]);
}

}  // namespace bitwright
