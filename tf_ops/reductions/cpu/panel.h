// A tile, laid out in the cache for the arithmetic. Whatever the input's dtype,
// shape and mask, a panel has whole vectors of floats or doubles.

#ifndef TF_OPS_REDUCTIONS_CPU_PANEL_H_
#define TF_OPS_REDUCTIONS_CPU_PANEL_H_

#include <algorithm>
#include <cstdint>

#include "tf_ops/reductions/cpu/layout.h"

namespace tf_where::cpu {

// Every byte of an unselected value in a panel. That is a NaN, and a selected
// NaN with the same bits gets others.
inline constexpr uint8_t kUnselectedByte = 0xff;

// Part of a run of elements.
struct Span {
  bool is_empty() const { return first == last; }

  int64_t first = 0;
  int64_t last = 0;
};

// Where the next tile lies in the input and in the mask. A long pass over a
// panel prefetches it, so that the memory works in the meantime.
struct Upcoming {
  const uint8_t* values = nullptr;
  const uint8_t* mask = nullptr;
  int64_t width = 0;
};

// A strip is a sequence of vectors, its steps. In a panel of rows, a strip is
// one slice. In a panel of columns, each of its lanes is one.
template <typename S>
struct Panel {
  bool has_rows;
  // If so, a strip is one step of running values, and `grads` has their
  // weights.
  bool is_folded;
  int64_t slices;
  // Elements from one row to the next, or from one step of a column to the
  // next.
  int64_t pitch;
  // For rows: the whole vectors of each that are in the panel.
  const Span* spans;
  // For columns: the number of steps, and the position of each in the tile.
  int64_t steps;
  const int16_t* places;
  int64_t origin;  // The position of the tile in its slices.

  const S* values;
  const S* grads;  // Only for a softmax, whose gradient has one for each value.
  S* out;
  Upcoming upcoming;
};

// `first` and `last` are multiples of the padding.
template <typename S>
void Fill(S* values, int64_t first, int64_t last, S value) {
  for (; first < last; first += kPadding)
    std::fill_n(values + first, kPadding, value);
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_PANEL_H_
