// The inner loops of attention. S is float, or double for float64 values.

#ifndef TF_OPS_ATTENTION_CPU_LOOPS_H_
#define TF_OPS_ATTENTION_CPU_LOOPS_H_

#include <cstdint>

#include "tf_ops/attention/cpu/prefetcher.h"
#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/matrix.h"
#include "tf_ops/common/float_type.h"

namespace tf_where::cpu {

// The scores of some keys for some queries. Each key has a row, and each query
// a lane, so a softmax never has to combine the lanes of a vector.
template <typename S>
struct ScorePanel {
  S* scores;  // The pitch of this and of the other matrices is kPanelQueries.
  int64_t keys;
  int64_t lanes;
  const uint8_t* places;  // Of each key, in its tile.
  // For each lane, a bit for each place. Null if nothing is hidden.
  const uint64_t* visible;
  const S* bias;  // A row for each place. May be null.
  // Dropout hashes a number for the lane with one for the key. Null for none.
  const uint32_t* lane_seeds;
  const uint32_t* key_seeds;
  uint32_t drop_below;
};

// The state of an online softmax, for each lane.
template <typename S>
struct Running {
  S* top;
  S* sum;
  S* rescale;  // Set to the factor for what was accumulated before.
};

template <typename S>
struct AttentionLoops : Conversions<S> {
  int64_t lanes;  // Of a vector.

  void (*add)(const S* values, int64_t size, S* sums);
  // Multiplies each row by the same `factors`, lane by lane.
  void (*scale_rows)(Matrix<S> matrix, int64_t rows, int64_t lanes,
                     const S* factors);
  // out[i * stride] = matrix[i] . vector, where the padding of both is zero.
  void (*dots)(Matrix<S> matrix, int64_t rows, const S* vector, int64_t size,
               S* out, int64_t stride, Prefetcher& prefetcher);
  void (*multiply)(const Product<S>& product, Prefetcher& prefetcher);
  // Whether the sum of all squares is finite. A dot product of two such rows
  // is then finite too. The padding must be zero.
  bool (*is_bounded)(Matrix<S> matrix, int64_t rows, int64_t size);

  // Bounds the scores softly, and writes the derivatives of that to `slopes`.
  void (*cap)(const ScorePanel<S>& panel, S cap, S* slopes);
  // Multiplies `grads` by those.
  void (*cap_gradient)(const ScorePanel<S>& panel, const S* slopes, S* grads);
  // Adds the bias, and sets what is hidden to -inf.
  void (*hide)(const ScorePanel<S>& panel);
  // Turns scores into weights, after dropout, that still lack their divisor.
  void (*softmax)(const ScorePanel<S>& panel, Running<S> state);
  // The same from a known `top`. It also turns `grads`, those of the weights,
  // into those of the scores. `mean` is their mean under the weights.
  void (*softmax_gradient)(const ScorePanel<S>& panel, const S* top,
                           const S* mean, S* grads);
};

template <typename S>
AttentionLoops<S> ChooseAttentionLoops(FloatType type);

// A bit for each nonzero byte, of at most 64.
using MaskBitsFn = uint64_t (*)(const uint8_t* bytes, int64_t size);
MaskBitsFn ChooseMaskBits();

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_LOOPS_H_
