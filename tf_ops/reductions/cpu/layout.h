// Cuts an input into groups of slices, and each group into tiles that fit the
// first-level cache. It depends on the shapes alone, so threads cannot change
// the order of a sum.

#ifndef TF_OPS_REDUCTIONS_CPU_LAYOUT_H_
#define TF_OPS_REDUCTIONS_CPU_LAYOUT_H_

#include <cstdint>

#include "tf_ops/common/broadcast_plan.h"
#include "tf_ops/reductions/cpu/strided_index.h"

namespace tf_where::cpu {

// The most lanes that a vector has. Lengths are padded to a multiple of it.
inline constexpr int64_t kPadding = 16;
// The most elements in a tile, its padding included.
inline constexpr int64_t kTileElements = 4096;
// The most slices in a group, if each takes a lane, and if each takes a vector.
inline constexpr int64_t kMaxColumns = 2048;
inline constexpr int64_t kMaxRows = 32;

// The last dimensions of the input, as [across, along, inner]. The middle one
// is reduced, and the others are kept.
struct Box {
  int64_t size() const { return across * along * inner; }
  int64_t slices() const { return across * inner; }

  int64_t across = 1;
  int64_t along = 1;
  int64_t inner = 1;
};

struct Tile {
  Box box;
  int64_t offset;       // Of its first element.
  int64_t first_slice;  // Its slices are consecutive.
  int64_t origin;       // Where it starts along the reduced dimension.
};

class Layout {
 public:
  // How slices come to fill the lanes of a vector.
  enum class Kind : uint8_t {
    kRows,             // `inner` is 1: a vector holds part of one slice.
    kInterleavedRows,  // `inner` is small: the same, after a transposition.
    kColumns,          // `inner` is large: each lane is a slice.
    kShortSlices,      // `along` is small: the same, after a transposition.
  };

  // With `prefers_wide`, a tile of columns may be very wide and so shallow.
  Layout(const BroadcastPlan& plan, bool prefers_wide);

  Kind kind() const { return kind_; }
  const Box& whole() const { return whole_; }
  const Box& largest_tile() const { return tile_; }
  bool has_consecutive_slices() const { return reduced_.size() == 1; }
  int64_t groups() const { return groups_; }
  int64_t tiles_per_group() const { return reduced_.size() * along_parts_; }
  // Where groups are too few for all threads, each is cut into this many runs
  // of tiles.
  int64_t chunks_per_group() const { return chunks_; }

  Tile FirstTile(int64_t group) const;
  Tile TileOf(const Tile& first, int64_t index) const;

 private:
  void ChooseTile(int64_t widest);

  Kind kind_ = Kind::kRows;
  Box whole_;
  Box tile_;
  // The dimensions before the box.
  StridedIndex kept_;
  StridedIndex reduced_;
  int64_t across_parts_;
  int64_t along_parts_;
  int64_t inner_parts_;
  int64_t groups_;
  int64_t chunks_ = 1;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_LAYOUT_H_
