// The arguments of the ops that work on each selected row by itself.

#ifndef TF_OPS_ROWS_ARGS_H_
#define TF_OPS_ROWS_ARGS_H_

#include <cstdint>

#include "tf_ops/common/float_type.h"

namespace tf_where {

enum class RowPass : uint8_t {
  kDense,
  kDenseGrad,
  kNorm,
  kNormGrad,
  kDropout,
  kQuantizedDense,
  kRoutedDense,
  kRoutedDenseGrad,
  kCrossEntropy,
  kCrossEntropyGrad
};

enum class Activation : uint8_t {
  kNone,
  kRelu,
  kGelu,
  kGeluApproximate,
  kSilu,
  kTanh,
  kSigmoid
};

// What slopes are multiplied by when they are stored. Under loss scaling, a
// slope that float16 would round to 0 meets a gradient of up to 2^16. No slope
// is above 1.13, so none overflows.
constexpr int SlopeScale(FloatType type) {
  return type == FloatType::kFloat16 ? 1 << 15 : 1;
}

// The places of the ops' inputs. The first two are those of every op.
enum RowInput : uint8_t {
  kInputs = 0,
  kChoices = 1,
  kWeights = 2,  // A dense layer's kernel, or a norm's scale.
  kSeed = 2,
  kShifts = 3,    // Its bias, or its offset.
  kIncoming = 4,  // Of a gradient: that of the result.
  kSlopes = 5,
  // Of a cross-entropy, and then of its gradient.
  kLabels = 4,
  kForLosses = 5,
  kStatistics = 6,
  // Of a routed layer, and then of its gradient.
  kRoutes = 4,
  kRoutedIncoming = 5,
  kRoutedSlopes = 6,
  // Of a quantized layer, whose kWeights are its codes.
  kScales = 4,
  kZeros = 5,
  kGroups = 6
};

// Those of their outputs. A gradient has one for each input that has values.
enum RowOutput : uint8_t {
  kResult = 0,
  kNewSlopes = 1,
  kForInputs = 0,
  kForWeights = 1,
  kForShifts = 2,
  // Of a cross-entropy, and then of its gradient.
  kPredictions = 1,
  kNewStatistics = 2,
  kLateResult = 3,
  kLatePredictions = 4
};

// Which two codes of a stored matrix share a byte. The first has the low bits.
enum class Pairs : uint8_t { kNone, kOfRows, kOfColumns };

// How a quantized kernel is stored, and how the inputs meet it.
struct Quantization {
  Pairs pairs = Pairs::kNone;
  bool is_signed = false;
  // Whether a group is some columns of the stored matrix, and not some rows.
  bool groups_columns = false;
  // Whether each row of the inputs is scaled to 127, and rounded.
  bool rounds_inputs = false;
  int32_t unused = 0;  // So that no byte is undefined.
  int64_t groups = 0;
};

// What is known before any value is. XLA passes its bytes as a list of int64.
struct RowPlan {
  bool Has(RowInput place) const { return (used_inputs >> place & 1) != 0; }
  // Of a tensor that is present: its index among those.
  int IndexOf(RowInput place) const { return CountBefore(used_inputs, place); }
  static int CountBefore(unsigned used, int place) {
    return __builtin_popcount(used & ((1U << place) - 1));
  }
  bool is_cross_entropy() const { return pass >= RowPass::kCrossEntropy; }
  // Of a quantized kernel: how many rows or columns its groups are made of.
  int64_t grouped_size() const {
    return quantization.groups_columns == transposes_kernel ? depth : width;
  }
  bool is_routed() const {
    return pass == RowPass::kRoutedDense || pass == RowPass::kRoutedDenseGrad;
  }

  RowPass pass = RowPass::kDense;
  FloatType type = FloatType::kFloat32;
  Activation activation = Activation::kNone;
  bool transposes_kernel = false;
  bool centers = false;  // Whether a norm subtracts the mean.
  // A bit for each place that has a tensor.
  uint8_t used_inputs = 0;
  uint8_t used_outputs = 0;
  uint8_t unused = 0;  // So that no byte is undefined.
  int64_t rows = 0;
  int64_t depth = 0;  // Of a row of the inputs.
  int64_t width = 0;  // Of a row of a dense layer's result, or of logits.
  int64_t experts = 0;
  double epsilon = 0;
  double smoothing = 0;
  double soft_cap = 0;  // 0 for none.
  // An element is dropped if a uniform 32-bit number is below this.
  int64_t drop_below = 0;
  Quantization quantization;
};

struct RowArgs : RowPlan {
  // Null for one that is absent.
  const void* In(RowInput place) const {
    return Find(inputs, used_inputs, place);
  }
  void* Out(RowOutput place) const {
    return Find(outputs, used_outputs, place);
  }

  // Those that are present, in order. The mask has a byte for each row. An
  // optional output that nothing reads may be null.
  const void* const* inputs;
  void* const* outputs;

 private:
  template <typename Pointer>
  static Pointer Find(const Pointer* present, unsigned used, int place) {
    if ((used >> place & 1) == 0) return nullptr;
    return present[CountBefore(used, place)];
  }
};

}  // namespace tf_where

#endif  // TF_OPS_ROWS_ARGS_H_
