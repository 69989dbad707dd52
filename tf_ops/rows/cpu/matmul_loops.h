// The inner loops of the product, which alone know the type of b. They work on
// words: a word has the size of a sum, and holds one value or several in turn
// along the inner dimension.

#ifndef TF_OPS_ROWS_CPU_MATMUL_LOOPS_H_
#define TF_OPS_ROWS_CPU_MATMUL_LOOPS_H_

#include <cstdint>

#include "tf_ops/common/cpu/matrix.h"
#include "tf_ops/rows/cpu/weights.h"

namespace tf_where::cpu {

// Up to this many rows of a, a packed block would be used too seldom to pay.
inline constexpr int64_t kFewRows = 12;
// How many rows of b are then read side by side. With fewer, the sums are
// stored too often; with more, the memory is slower.
inline constexpr int64_t kStreamRows = 8;
// With up to this many columns, the sums stay in the cache, and each stream is
// long.
inline constexpr int64_t kStreamColumns = 4096;
// A block is at most this many words high, so that a strip of a fits the
// first-level cache.
inline constexpr int64_t kBlockInner = 384;
// Blocks of codes start at a multiple of this: two vectors of any target.
inline constexpr int64_t kCodeStep = 32;

// A part of b, in values. If b is transposed, `row` is a column as it is
// stored.
struct Block {
  int64_t row;
  int64_t inner;
  int64_t column;
  int64_t columns;
};

// The product of few rows with a block. It is added to `sums`, which start at
// the block's first column, and have room for whole strips of four rows if
// there are more than four. The rows of `a` are whole, and padded with zeros.
template <typename S>
struct FewRows : Block {
  int64_t rows;
  Matrix<const S> a;
  Matrix<S> sums;
};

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
  int64_t per_word;
  int64_t stream_step;  // A stream reads a multiple of this many columns.
  int64_t tile_rows;
  int64_t tile_columns;
  // How many of the rows that are left make the next strip of tiles.
  int64_t (*strip_height)(int64_t rows_left);

  void (*pack)(const Weights& b, const Block& block, Panels<S> panels);
  // The same for a b that has a row for each column. It may write three rows
  // more.
  decltype(pack) pack_transposed;
  // For one strip, whose b is the first of the panels.
  void (*multiply)(const Product<S>& strip, int64_t distance,
                   const Upcoming& upcoming, Lookahead& ahead);

  // These two read b where it lies, and are null if they cannot. The first
  // needs a multiple of `kStreamRows` rows. For the second, b has a row for
  // each column, and the block has all the inner dimension.
  void (*stream)(const Weights& b, const FewRows<S>& product);
  decltype(stream) dots;

  // Adds sums to sums.
  void (*add)(const S* from, int64_t size, S* to);
  // Turns whole vectors of sums of integers into floats. Null for other loops.
  void (*rescale)(S* sums, int64_t size, int32_t total, S scale,
                  const S* divisors) = nullptr;
};

// For a b of floats of this type, which are widened to S.
template <typename S>
MatmulLoops<S> ChooseFloatLoops(FloatType type);
// For a and b in bfloat16, two to a word, on a CPU that multiplies those.
MatmulLoops<float> ChooseBFloat16Loops();
// For a product of integers.
MatmulLoops<float> ChooseIntegerLoops(int64_t per_word);
// For a b of codes, which are decoded to floats.
MatmulLoops<float> ChooseCodeLoops(const Codes& codes);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_MATMUL_LOOPS_H_
