// The inner loops of matmul.cc.

#ifndef TF_OPS_ROWS_CPU_MATMUL_LOOPS_H_
#define TF_OPS_ROWS_CPU_MATMUL_LOOPS_H_

#include <cstdint>

#include "tf_ops/common/cpu/matrix.h"
#include "tf_ops/rows/cpu/selection.h"

namespace tf_where::cpu {

// Up to this many rows of a, a packed block would be used too seldom to pay.
inline constexpr int64_t kFewRows = 12;
// How many rows of b are then read side by side. With fewer, the sums are
// stored too often; with more, the memory is slower.
inline constexpr int64_t kStreamRows = 8;

// A block of b, cut into panels that are as wide as a tile. In a panel, the
// rows follow each other with no gap.
template <typename S>
struct Panels {
  S* data;
  int64_t distance;  // From one panel to the next.
};

// A walk through the rows of the next block of b. Tiles take a step for each of
// their own, so that the memory works while they do.
struct Lookahead {
  bool is_done() const { return row >= end; }

  const uint8_t* data = nullptr;
  // In bytes.
  int64_t row = 0;
  int64_t end = 0;
  int64_t pitch = 0;
  int64_t column = 0;
  int64_t width = 0;
  int64_t step = 0;
};

// Memory that is fetched bit by bit while a strip is multiplied.
struct Upcoming {
  static constexpr int kCapacity = 48;
  struct Span {
    const uint8_t* first;
    int64_t bytes;
  };

  void Add(const void* first, int64_t bytes) {
    if (count == kCapacity) return;
    spans[count++] = {static_cast<const uint8_t*>(first), bytes};
  }

  Span spans[kCapacity];
  int count = 0;
};

template <typename S>
struct MatmulLoops {
  int64_t lanes;  // Of a vector.
  int64_t tile_rows;
  int64_t tile_columns;
  // How many of the rows that are left make the next strip of tiles.
  int64_t (*strip_height)(int64_t rows_left);

  // Copies `inner` rows of b from (`row`, `column`) on.
  void (*pack)(const Rows& b, int64_t row, int64_t inner, int64_t column,
               int64_t columns, Panels<S> panels);
  // The same for a b that has a row for each column. It may write three rows
  // more.
  decltype(pack) pack_transposed;
  // For one strip, whose b is the first of the panels.
  void (*multiply)(const Product<S>& strip, int64_t distance,
                   const Upcoming& upcoming, Lookahead& ahead);

  // These two read b where it lies, in its own type. The first needs whole
  // vectors of columns, whole streams of b, and room for `kFewRows` in c. For
  // the second, b has a row for each column.
  void (*stream)(const Product<S, const void>& product);
  void (*dots)(const Product<S, const void>& product);

  void (*add)(const S* from, int64_t size, S* to);
};

// `type` is that of b.
template <typename S>
MatmulLoops<S> ChooseMatmulLoops(FloatType type);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_MATMUL_LOOPS_H_
