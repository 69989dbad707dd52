// The right operand of a product, as it is stored.

#ifndef TF_OPS_ROWS_CPU_WEIGHTS_H_
#define TF_OPS_ROWS_CPU_WEIGHTS_H_

#include <cstdint>

#include "tf_ops/rows/args.h"
#include "tf_ops/rows/cpu/selection.h"

namespace tf_where::cpu {

// What turns a matrix of small integers into weights: (code - zero) * scale.
// `scales` and `zeros` have the matrix's shape, with the groups in place of its
// rows or of its columns.
struct Codes : Quantization {
  int64_t GroupOf(int64_t i) const {
    return run > 0 ? i / run : static_cast<int64_t>(group_of[i]);
  }

  const float* scales;
  const uint8_t* zeros;  // Signed if the codes are. Null for zeros of 0.
  int64_t pitch;         // Of those two.
  // How many rows or columns in turn make a group. If that is 0, `group_of` has
  // the group of each.
  int64_t run;
  const float* group_of;
};

// Some rows of floats, or a matrix of codes.
struct Weights {
  Weights(const Rows& rows)  // NOLINT(*-explicit-constructor)
      : data(static_cast<const uint8_t*>(rows.data)),
        pitch(rows.pitch * WidthOf(rows.type)),
        bits(8 * int64_t{WidthOf(rows.type)}),
        picks(rows.picks),
        type(rows.type) {}

  Weights(const void* bytes, int64_t columns, const Codes& meaning)
      : data(static_cast<const uint8_t*>(bytes)),
        bits(meaning.pairs == Pairs::kOfColumns ? 4 : 8),
        row_shift(meaning.pairs == Pairs::kOfRows ? 1 : 0),
        codes(&meaning) {
    pitch = Bytes(columns);
  }

  // Those that so many columns of a row take.
  int64_t Bytes(int64_t columns) const { return (columns * bits + 7) / 8; }

  template <typename T = uint8_t>
  const T* At(int64_t row, int64_t column = 0) const {
    row = picks == nullptr ? row >> row_shift : picks[row];
    return reinterpret_cast<const T*>(data + row * pitch +
                                      (column * bits >> 3));
  }

  const uint8_t* data;
  int64_t pitch = 0;  // In bytes.
  int64_t bits;       // From one column to the next.
  int row_shift = 0;
  const int64_t* picks = nullptr;        // Null for all rows.
  FloatType type = FloatType::kFloat32;  // Of floats.
  const Codes* codes = nullptr;          // Null for floats.
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_WEIGHTS_H_
