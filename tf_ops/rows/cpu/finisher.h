// The last step of a product: from sums to the result.

#ifndef TF_OPS_ROWS_CPU_FINISHER_H_
#define TF_OPS_ROWS_CPU_FINISHER_H_

#include <algorithm>
#include <cstdint>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/rows/cpu/activation.h"
#include "tf_ops/rows/cpu/matmul.h"
#include "tf_ops/rows/cpu/matmul_loops.h"

namespace tf_where::cpu {

// For one thread, and up to `most_columns` at a time.
template <typename S>
class Finisher {
 public:
  Finisher(const Matmul& m, const MatmulLoops<S>& loops, int64_t most_columns,
           const Workers& workers)
      : m_(m),
        loops_(loops),
        pitch_(PitchFor<S>(most_columns)),
        memory_(3 * pitch_, workers.memory) {}

  // Chooses the columns.
  void Start(int64_t column, int64_t columns) {
    column_ = column;
    const auto load = [&](const Rows& from, S* to) {
      std::fill(to + columns, to + pitch_, S{1});
      ChooseConversions<S>(from.type).widen(from.At(0, column), columns, 1, to);
    };
    if (m_.bias != nullptr) load({m_.bias, m_.c.type, 0}, bias());
    if (m_.integers != nullptr)
      load({m_.b.codes->scales, FloatType::kFloat32, 0}, divisors());
  }

  uint8_t* SlopesAt(int64_t row, int64_t column) const {
    return Rows{m_.slopes, m_.c.type, m_.c.pitch, m_.c.picks}.At(row, column);
  }

  // Adds the bias to `size` of those columns from `first` on, applies the
  // activation, and stores what is not in its place yet.
  void Finish(int64_t row, int64_t rows, int64_t first, int64_t size,
              const Matrix<S>& sums) const {
    const bool is_bare = m_.bias == nullptr && m_.slopes == nullptr &&
                         m_.activation == Activation::kNone;
    for (int64_t i = 0; i < rows && size > 0; ++i) {
      void* result = m_.c.At(row + i, column_ + first);
      void* slopes =
          m_.slopes == nullptr ? nullptr : SlopesAt(row + i, column_ + first);
      const bool is_placed = result == sums.Row(i);
      if (m_.integers != nullptr) {
        loops_.rescale(sums.Row(i), size, m_.integers->totals[row + i],
                       m_.integers->scales[row + i], divisors() + first);
      }
      if (!is_bare) {
        activate_(sums.Row(i), size,
                  m_.bias == nullptr ? nullptr : bias() + first,
                  is_placed || slopes == nullptr ? static_cast<S*>(slopes)
                                                 : wide_slopes());
      }
      if (is_placed) continue;
      if (m_.adds) loops_.add(static_cast<const S*>(result), size, sums.Row(i));
      round_(sums.Row(i), size, 1, result);
      if (slopes != nullptr)
        round_(wide_slopes(), size, SlopeScale(m_.c.type), slopes);
    }
  }

 private:
  S* bias() const { return memory_.data(); }
  S* wide_slopes() const { return memory_.data() + pitch_; }
  S* divisors() const { return memory_.data() + 2 * pitch_; }

  const Matmul& m_;
  const MatmulLoops<S>& loops_;
  int64_t pitch_;
  Scratch<S> memory_;
  const decltype(Conversions<S>::round) round_ =
      ChooseConversions<S>(m_.c.type).round;
  const ActivateFn<S> activate_ = ChooseActivation<S>(m_.activation);
  int64_t column_ = 0;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_FINISHER_H_
