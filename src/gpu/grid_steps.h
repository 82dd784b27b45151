#pragma once

#include "codec/word_scales.h"
#include "gpu/rows.h"

// The kernels that have a thread for each weight or for each grid.
namespace bitwright::gpu {

/// For each weight: itself, plus its share of the errors of the tiles before its own.
struct Aim {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    constexpr std::int64_t kTile = kernels::kTileRows;
    const std::int64_t i = at / rows.cols;
    const std::int64_t col = at % rows.cols;
    rows.with_row(i, [&](const Row& row) {
      const Member& member = row.member;
      const std::int64_t shares = rows.places[rows.tile * rows.count + i].shares;
      float sum = member.weights[row.index * rows.cols + col];
      for (std::int64_t l = 0; shares >= 0 && l < rows.tile * kTile; ++l) {
        const Place earlier = rows.places[l / kTile * rows.count + i / kTile * kTile + l % kTile];
        const std::int64_t there = earlier.row * rows.cols + col;
        sum = std::fma(member.weights[there] - member.decoded[there],
                       member.shares[shares + l * kTile + i % kTile], sum);
      }
      row.target[col] = sum;
    });
  }
};

/// Calls `body(row, group)` for one of [rows][most_groups] grids, if its row has one to fit there.
template <class Body>
BITWRIGHT_HOST_DEVICE void with_grid(const Rows& rows, std::int64_t at, const Body& body) {
  const std::int64_t group = at % rows.most_groups;
  rows.with_row(at / rows.most_groups, [&](const Row& row) {
    if (row.member.own_grids && group < row.member.groups) body(row, group);
  });
}

BITWRIGHT_HOST_DEVICE float guess_scale(const Member& member, const lane::Group& group) {
  float squares = 0;
  float peak = 0;
  for (std::int64_t i = 0; i < group.size; ++i) {
    squares += group.importance[i] * group.weight(i) * group.weight(i);
    peak = std::max(peak, std::abs(group.weight(i)));
  }
  return guess_word_scale(squares / group.total_importance, peak, member.words.strength,
                          member.words.reach);
}

/// For each grid: its best values as real numbers, or for a codebook a guess at its scale.
struct FitGrids {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    with_grid(rows, at, [&](const Row& row, std::int64_t index) {
      const Member& member = row.member;
      const GridStorage& storage = member.storage;
      const lane::Group group = row.members(index);
      if (member.words.count > 0) return row.set_grid(index, {guess_scale(member, group), 0});
      const lane::Fit fit =
          member.search ? lane::searched(group, storage.levels, storage.freedom, member.nearest)
                        : lane::spanning(storage.levels, lane::range_of(group, storage.freedom),
                                         storage.freedom);
      row.set_grid(index, {fit.scale, fit.offset});
      if (storage.bounds_scales()) row.require_storable(fit.scale);
      if (storage.offset_kind == OffsetKind::Float) row.require_storable(fit.offset);
    });
  }
};

/// For each grid that begins a nested block: the block's units.
struct FitBlocks {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    with_grid(rows, at, [&](const Row& row, std::int64_t first) {
      const Member& member = row.member;
      if (member.groups_in_block == 0 || first % member.groups_in_block != 0) return;
      Grid units;
      for (std::int64_t group = first; group < first + member.groups_in_block; ++group) {
        units = member.words.count > 0
                    ? Grid{std::max(units.scale,
                                    word_unit(row.grid(group).scale, member.storage.step_high)),
                           0}
                    : member.storage.units_reaching(units, row.grid(group));
      }
      row.require_storable(units.scale);
      row.require_storable(units.offset);
      member.block_scales[row.block_of(first)] = stored_float(member.storage.type, units.scale, 0);
      member.block_offsets[row.block_of(first)] =
          stored_float(member.storage.type, units.offset, 0);
    });
  }
};

/// For each grid: moves it to values that can be stored.
struct StoreGrids {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    with_grid(rows, at, [&](const Row& row, std::int64_t index) {
      const GridStorage& storage = row.member.storage;
      const Grid ideal = row.grid(index);
      const Grid units = row.units(index);
      if (!row.member.search) return row.set_grid(index, storage.nearest(units, ideal));
      const lane::Group group = row.members(index);
      lane::Fit best{};
      for (int s = 0; s < storage.scale_tries; ++s) {
        const float scale = storage.scale(units, ideal.scale, GridStorage::neighbour(s));
        for (int o = 0; o < storage.offset_tries; ++o) {
          const float offset = storage.offset_to_try(units, ideal, o) *
                               (storage.offset_kind == OffsetKind::ZeroPoint ? scale : 1);
          if (s + o == 0) best = lane::untried(scale, offset);
          lane::keep_better(best, lane::tried(group, scale, offset, row.member.nearest));
        }
      }
      row.set_grid(index, {best.scale, best.offset});
    });
  }
};

/// For each weight: its nearest level.
struct RoundPlainly {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    const std::int64_t col = at % rows.cols;
    rows.with_row(at / rows.cols, [&](const Row& row) {
      const Grid grid = row.grid(col / row.member.group);
      row.levels[col] =
          row.member.nearest((row.target[col] - grid.offset) * lane::inverse(grid.scale));
    });
  }
};

/// For each weight: its code, its decoded value and its error.
struct Decode {
  Rows rows;

  BITWRIGHT_HOST_DEVICE void operator()(std::int64_t at) const {
    const std::int64_t col = at % rows.cols;
    rows.with_row(at / rows.cols, [&](const Row& row) {
      const float value = row.value(col);
      row.member.codes[row.index * rows.cols + col] = row.member.nearest.code(row.levels[col]);
      row.member.decoded[row.index * rows.cols + col] = value;
      row.errors[col] = row.target[col] - value;
    });
  }
};

}  // namespace bitwright::gpu
