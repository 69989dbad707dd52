// Arrays with dynamic dimensions, whose size XLA learns only at run time. It
// stores such a dimension at its static upper bound, and the entries past the
// real size are padding that holds any value. The size may turn out to be 1,
// and must then broadcast.
//
// Like all functions on XlaOp, these report an error through the builder.

#ifndef TF_OPS_COMMON_XLA_DYNAMIC_SHAPES_H_
#define TF_OPS_COMMON_XLA_DYNAMIC_SHAPES_H_

#include <cstdint>
#include <vector>

#include "tensorflow/core/framework/tensor_shape.h"
#include "xla/hlo/builder/xla_builder.h"

namespace tf_where {

struct Dim {
  bool is_dynamic() const { return size.valid(); }
  bool is_one() const { return bound == 1 && !is_dynamic(); }
  // As an S64 scalar.
  xla::XlaOp SizeIn(xla::XlaBuilder* builder) const {
    return is_dynamic() ? xla::ConvertElementType(size, xla::S64)
                        : xla::ConstantR0<int64_t>(builder, bound);
  }

  int64_t bound = 1;
  xla::XlaOp size;  // An S32 scalar, for a dynamic dimension.
};
using Dims = std::vector<Dim>;

Dims DimsOf(xla::XlaOp array);
std::vector<int64_t> BoundsOf(const Dims& dims);
// The product of the bounds.
int64_t ElementsIn(const Dims& dims);
// `dims` with one more at the end.
Dims With(Dims dims, const Dim& last);
// All but the last two.
Dims BatchOf(const Dims& matrices);
// Dynamic dimensions are unknown in the result.
tensorflow::PartialTensorShape PartialShapeOf(const Dims& dims);

// Broadcasts `dims` into `result`, from dimension `first` on.
void MergeDims(const Dims& dims, int first, Dims& result);

// The array with each dynamic dimension at its bound, and the reverse.
xla::XlaOp WithoutSizes(xla::XlaOp array);
xla::XlaOp WithSizes(xla::XlaOp array, const Dims& dims);

// Tells XLA that no element of a static S64 array exceeds `bound`. It cannot
// see that for the result of a kernel, and needs it to use one as a size.
xla::XlaOp WithUpperBound(xla::XlaOp counts, int64_t bound);

// Zeroes what lies past the size of each dynamic dimension, in a static array.
xla::XlaOp ZeroPadding(xla::XlaOp array, const Dims& dims);

// Cuts or pads an array to the bounds of `dims`, which has the same rank.
xla::XlaOp FitToBounds(xla::XlaOp array, const Dims& dims);

// Broadcasts to the bounds of `result`, lined up with dimension `first`.
xla::XlaOp BroadcastToBounds(xla::XlaOp array, int first, const Dims& result);

// An operand that broadcasts to `dims`, in a form that a kernel can take.
struct StaticOperand {
  xla::XlaOp values;
  // One for each of `dims`: its bound, or 1 where the operand is broadcast.
  std::vector<int64_t> bounds;
  xla::XlaOp fits;  // Whether the run-time sizes do broadcast.
};

// It is expanded only along dynamic dimensions, and is zero past their sizes.
StaticOperand ToStaticOperand(xla::XlaOp array, const Dims& dims);

// Sums an array of shape `dims`, given at its bounds, to a shape that
// broadcasts to it. Half types sum in float32.
xla::XlaOp SumToShape(xla::XlaOp array, const Dims& dims, const Dims& target);

}  // namespace tf_where

#endif  // TF_OPS_COMMON_XLA_DYNAMIC_SHAPES_H_
