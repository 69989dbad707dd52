#include "tf_ops/reductions/cpu/layout.h"

#include <algorithm>

#include "tf_ops/common/integers.h"

namespace tf_where::cpu {
namespace {

// Up to this length, a transposition costs less than folding each slice's
// lanes into one.
constexpr int64_t kShortSlice = 64;
// Where whole slices fit a tile, it takes about this many elements. The loads
// of a small tile overlap with the arithmetic of the one before.
constexpr int64_t kSmallTile = 1024;
// Wide enough to read the memory in long runs, and narrow enough for a tile to
// have several rows for each merge.
constexpr int64_t kUsualColumns = 512;
// With this many tasks, a large machine is busy and its threads end together.
constexpr int64_t kEnoughTasks = 64;
// The least in a chunk, in all and for each slice. The second keeps the chunks'
// partial results small beside the input.
constexpr int64_t kChunkElements = 16384;
constexpr int64_t kChunkLength = 512;

// The length of the fewest equal parts, a multiple of the padding.
int64_t PartOf(int64_t extent, int64_t limit) {
  const int64_t most = std::max(kPadding, limit / kPadding * kPadding);
  return std::min(extent,
                  RoundUp(CeilDiv(extent, CeilDiv(extent, most)), kPadding));
}

}  // namespace

Layout::Layout(const BroadcastPlan& plan, bool prefers_wide) {
  // Without the mask, kept and reduced dimensions alternate.
  BroadcastPlan own;
  for (int d = 0; d < plan.rank; ++d) {
    own.Append(plan.extents[d], {true, true, plan.Varies(kY, d)});
  }
  int d = own.rank - 1;
  if (own.Varies(kY, d)) whole_.inner = own.extents[d--];
  if (d >= 0) whole_.along = own.extents[d--];
  if (d >= 0) whole_.across = own.extents[d--];
  for (; d >= 0; --d) {
    (own.Varies(kY, d) ? kept_ : reduced_)
        .Prepend(own.extents[d], own.strides[kX][d]);
  }

  ChooseTile(prefers_wide ? std::clamp(own.sizes[kY] / kEnoughTasks,
                                       kUsualColumns, kMaxColumns)
                          : kUsualColumns);
  across_parts_ = CeilDiv(whole_.across, tile_.across);
  along_parts_ = CeilDiv(whole_.along, tile_.along);
  inner_parts_ = CeilDiv(whole_.inner, tile_.inner);
  groups_ = kept_.size() * across_parts_ * inner_parts_;
  const int64_t length = reduced_.size() * whole_.along;
  chunks_ = std::max<int64_t>(
      1, std::min({CeilDiv(kEnoughTasks, groups_), tiles_per_group(),
                   length * tile_.slices() / kChunkElements,
                   length / kChunkLength}));
}

void Layout::ChooseTile(int64_t widest) {
  const auto [across, along, inner] = whole_;
  const int64_t block = along * inner;
  tile_ = {1, along, inner};
  if (along <= kShortSlice && inner < 2 * kPadding &&
      block * kPadding <= kTileElements && 2 * across >= kPadding) {
    kind_ = Kind::kShortSlices;
    tile_.across =
        PartOf(across, std::min(2 * kSmallTile / block, kUsualColumns / inner));
  } else if (inner >= kMaxRows || (inner >= kPadding && along <= kShortSlice)) {
    kind_ = Kind::kColumns;
    // A narrower tile pays if it holds whole slices, which are then read once.
    if (along <= kShortSlice) widest = std::min(widest, kTileElements / along);
    tile_.inner = PartOf(inner, widest);
    tile_.along =
        std::min(along, kTileElements / RoundUp(tile_.inner, kPadding));
  } else {
    kind_ = inner == 1 ? Kind::kRows : Kind::kInterleavedRows;
    tile_.along = PartOf(along, kTileElements / inner);
    if (inner == 1) {
      tile_.across = std::clamp<int64_t>(kSmallTile / RoundUp(along, kPadding),
                                         1, std::min(across, kMaxRows));
    }
  }
}

Tile Layout::FirstTile(int64_t group) const {
  const int64_t inner = group % inner_parts_ * tile_.inner;
  group /= inner_parts_;
  const int64_t across = group % across_parts_ * tile_.across;
  group /= across_parts_;
  return {{std::min(tile_.across, whole_.across - across), tile_.along,
           std::min(tile_.inner, whole_.inner - inner)},
          kept_[group] + across * whole_.along * whole_.inner + inner,
          (group * whole_.across + across) * whole_.inner + inner,
          0};
}

Tile Layout::TileOf(const Tile& first, int64_t index) const {
  if (index == 0) return first;
  Tile tile = first;
  tile.origin = index % along_parts_ * tile_.along;
  tile.offset += reduced_[index / along_parts_] + tile.origin * whole_.inner;
  tile.box.along = std::min(tile_.along, whole_.along - tile.origin);
  return tile;
}

}  // namespace tf_where::cpu
