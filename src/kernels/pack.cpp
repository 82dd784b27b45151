#include "kernels/pack.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pack.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bitwright::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A bit stream goes through zero-padded chunks of words, eight codes a word, so no loop has a tail.
constexpr std::size_t kChunkWords = 128;
constexpr std::size_t kChunkCodes = 8 * kChunkWords;
using Chunk = std::array<std::uint64_t, kChunkWords>;
using ChunkBytes = std::array<std::byte, kChunkCodes>;

// The lowest `used` bits of every other cell of `cell` bits.
std::uint64_t even_cells(int cell, int used) {
  std::uint64_t mask = 0;
  for (int at = 0; at < 64; at += 2 * cell) mask |= ((std::uint64_t{1} << used) - 1) << at;
  return mask;
}

// In each pair of cells, keeps the lowest `used` bits and moves as many from bit `from` to `to`.
void move_upper_parts(Chunk& words, int cell, int used, int from, int to) {
  const hn::CappedTag<std::uint64_t, kChunkWords> d;
  const auto mask = hn::Set(d, even_cells(cell, used));
  for (std::size_t i = 0; i < kChunkWords; i += hn::Lanes(d)) {
    const auto pairs = hn::LoadU(d, &words[i]);
    const auto upper = hn::ShiftLeftSame(hn::And(hn::ShiftRightSame(pairs, from), mask), to);
    hn::StoreU(hn::OrAnd(upper, pairs, mask), d, &words[i]);
  }
}

void pack_stream(std::span<const std::uint8_t> codes, int bits, std::byte* out) {
  for (std::size_t start = 0; start < codes.size(); start += kChunkCodes) {
    const std::size_t count = std::min(kChunkCodes, codes.size() - start);
    Chunk words{};
    std::memcpy(words.data(), &codes[start], count);
    for (const int n : {1, 2, 4}) move_upper_parts(words, 8 * n, bits * n, 8 * n, bits * n);
    ChunkBytes packed;
    for (std::size_t i = 0; i < kChunkWords; ++i) std::memcpy(&packed[i * bits], &words[i], 8);
    std::memcpy(out + start / 8 * bits, packed.data(), (count * bits + 7) / 8);
  }
}

void unpack_stream(const std::byte* bytes, int bits, std::span<std::uint8_t> codes) {
  for (std::size_t start = 0; start < codes.size(); start += kChunkCodes) {
    const std::size_t count = std::min(kChunkCodes, codes.size() - start);
    ChunkBytes packed{};
    std::memcpy(packed.data(), bytes + start / 8 * bits, (count * bits + 7) / 8);
    Chunk words;
    for (std::size_t i = 0; i < kChunkWords; ++i) std::memcpy(&words[i], &packed[i * bits], 8);
    for (const int n : {4, 2, 1}) move_upper_parts(words, 8 * n, bits * n, bits * n, 8 * n);
    std::memcpy(&codes[start], words.data(), count);
  }
}

// The bytes at one end of a copy: the same place in every block.
template <class Byte>
struct Strided {
  Byte* start;
  std::size_t stride;
  int shift;
};

// ORs `width` bits of `run` adjacent bytes from `from` into `to`, in every block.
template <class Tag>
void copy_run(Tag d, Strided<const std::uint8_t> from, Strided<std::uint8_t> to, int width,
              std::size_t run, std::size_t blocks) {
  const auto mask = hn::Set(d, static_cast<std::uint8_t>((1 << width) - 1));
  for (std::size_t block = 0; block < blocks; ++block) {
    const std::uint8_t* source = from.start + block * from.stride;
    std::uint8_t* target = to.start + block * to.stride;
    for (std::size_t i = 0; i < run; i += hn::Lanes(d)) {
      const auto bits = hn::And(hn::ShiftRightSame(hn::LoadU(d, source + i), from.shift), mask);
      hn::StoreU(hn::Or(hn::LoadU(d, target + i), hn::ShiftLeftSame(bits, to.shift)), d,
                 target + i);
    }
  }
}

// Copies each run of a field with the widest vectors that divide it.
void copy_field(const BitField& field, BlockSize block, std::size_t blocks,
                const std::uint8_t* from, std::uint8_t* to) {
  struct Place {
    int offset, stride, shift;
  };
  const int runs_in_byte = 8 / field.width;
  for (int index = 0; index < field.count / field.run; ++index) {
    const Place source{field.first + index * field.run, block.values, field.shift};
    const Place target{field.byte + index / runs_in_byte * field.run, block.bytes,
                       field.bit + index % runs_in_byte * field.width};
    const auto copy = [&](auto d) HWY_ATTR {
      copy_run(d, {from + source.offset, static_cast<std::size_t>(source.stride), source.shift},
               {to + target.offset, static_cast<std::size_t>(target.stride), target.shift},
               field.width, field.run, blocks);
    };
    if (field.run % 32 == 0) {  // NOLINT(bugprone-branch-clone): alike only with narrow vectors
      copy(hn::CappedTag<std::uint8_t, 32>());
    } else if (field.run % 16 == 0) {
      copy(hn::CappedTag<std::uint8_t, 16>());
    } else if (field.run % 4 == 0) {
      copy(hn::CappedTag<std::uint8_t, 4>());
    } else {
      copy(hn::CappedTag<std::uint8_t, 1>());
    }
  }
}

}  // namespace
}  // namespace bitwright::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitwright {
namespace {

HWY_EXPORT(pack_stream);
HWY_EXPORT(unpack_stream);
HWY_EXPORT(copy_field);

std::size_t stream_bytes(std::size_t codes, int bits, std::size_t available) {
  const std::size_t needed = (codes * bits + 7) / 8;
  if (bits < 2 || bits > 8 || needed > available) {
    fail("{} codes of {} bits are no stream of {} bytes", codes, bits, available);
  }
  return needed;
}

std::size_t block_count(BlockSize block, std::size_t values, std::size_t bytes) {
  const std::size_t blocks = values / block.values;
  if (blocks * block.values != values || blocks * block.bytes != bytes) {
    fail("{} values and {} bytes are not the same number of blocks", values, bytes);
  }
  return blocks;
}

}  // namespace

void pack_bit_stream(std::span<const std::uint8_t> codes, int bits, std::span<std::byte> out) {
  std::ranges::fill(out.subspan(stream_bytes(codes.size(), bits, out.size())), std::byte{0});
  HWY_DYNAMIC_DISPATCH(pack_stream)(codes, bits, out.data());
}

void unpack_bit_stream(std::span<const std::byte> bytes, int bits, std::span<std::uint8_t> codes) {
  stream_bytes(codes.size(), bits, bytes.size());
  HWY_DYNAMIC_DISPATCH(unpack_stream)(bytes.data(), bits, codes);
}

void pack_field(const BitField& field, BlockSize block, std::span<const std::uint8_t> values,
                std::span<std::byte> bytes) {
  const std::size_t blocks = block_count(block, values.size(), bytes.size());
  auto* packed = reinterpret_cast<std::uint8_t*>(bytes.data());
  HWY_DYNAMIC_DISPATCH(copy_field)(field, block, blocks, values.data(), packed);
}

}  // namespace bitwright
#endif
