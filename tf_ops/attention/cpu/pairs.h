// The slow path for a panel that hides a pair, beside a NaN or an infinity. A
// hidden pair has the weight 0, and a product would multiply that by them.

#ifndef TF_OPS_ATTENTION_CPU_PAIRS_H_
#define TF_OPS_ATTENTION_CPU_PAIRS_H_

#include <cstdint>

#include "tf_ops/attention/cpu/blocks.h"
#include "tf_ops/attention/cpu/loops.h"

namespace tf_where::cpu {

// Which factor of a product has an element for each pair of a panel.
enum class PairsIn : uint8_t { kLeft, kLeftTransposed, kRight };

template <typename S>
bool IsVisible(const ScorePanel<S>& panel, int64_t key, int64_t lane) {
  return (panel.visible[lane] >> panel.places[key] & 1) != 0;
}

// `matrix` is laid out as the panel's scores are.
template <typename S>
void SetHiddenZero(const ScorePanel<S>& panel, S* matrix) {
  for (int64_t key = 0; key < panel.keys; ++key) {
    for (int64_t lane = 0; lane < panel.lanes; ++lane) {
      if (!IsVisible(panel, key, lane)) matrix[key * kPanelQueries + lane] = 0;
    }
  }
}

// c += a b, without the terms of hidden pairs.
template <typename S>
void AddVisibleTerms(const ScorePanel<S>& panel, PairsIn pairs,
                     const Product<S>& p) {
  for (int64_t i = 0; i < p.rows; ++i) {
    S* sums = p.c.Row(i);
    for (int64_t k = 0; k < p.inner; ++k) {
      if (pairs == PairsIn::kLeft && !IsVisible(panel, i, k)) continue;
      if (pairs == PairsIn::kLeftTransposed && !IsVisible(panel, k, i))
        continue;
      const S left = p.a.data[i * p.a.down + k * p.a.across];
      for (int64_t j = 0; j < p.columns; ++j) {
        if (pairs != PairsIn::kRight || IsVisible(panel, k, j))
          sums[j] += left * p.b.Row(k)[j];
      }
    }
  }
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_PAIRS_H_
