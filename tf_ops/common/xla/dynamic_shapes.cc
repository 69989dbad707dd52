#include "tf_ops/common/xla/dynamic_shapes.h"

#include <algorithm>
#include <numeric>

#include "xla/hlo/builder/lib/arithmetic.h"
#include "xla/hlo/builder/lib/constants.h"
#include "xla/literal_util.h"
#include "xla/shape_util.h"

namespace tf_where {
namespace {

using xla::XlaOp;

// If an earlier op failed, this has no shape. The builder reports that error
// when the computation is built, so a dummy shape lets the caller go on.
xla::Shape ShapeOf(XlaOp array) {
  return array.builder()->GetShape(array).value_or(
      xla::ShapeUtil::MakeShape(xla::F32, {}));
}

XlaOp IsOne(XlaOp size) { return xla::Eq(size, xla::ScalarLike(size, 1)); }

// Cuts dimension `d` of a static array to `extent`, or pads it.
XlaOp Resize(XlaOp array, int d, int64_t from, int64_t extent) {
  if (extent == from) return array;
  if (extent < from) return xla::SliceInDim(array, 0, extent, 1, d);
  const XlaOp zero = xla::Zero(array.builder(), ShapeOf(array).element_type());
  return xla::PadInDim(array, zero, d, 0, extent - from);
}

XlaOp BroadcastAt(XlaOp array, int first, const std::vector<int64_t>& bounds) {
  std::vector<int64_t> positions(ShapeOf(array).dimensions().size());
  std::iota(positions.begin(), positions.end(), first);
  return xla::BroadcastInDim(array, bounds, positions);
}

// Sums a static array over `axes`, which stay as dimensions of size 1.
XlaOp SumKeepingDims(XlaOp array, const std::vector<int64_t>& axes) {
  const xla::Shape shape = ShapeOf(array);
  std::vector<int64_t> bounds(shape.dimensions().begin(),
                              shape.dimensions().end());
  for (const int64_t axis : axes) bounds[axis] = 1;
  xla::XlaBuilder* builder = array.builder();
  const xla::PrimitiveType type = shape.element_type();
  return xla::Reshape(
      xla::Reduce(array, xla::Zero(builder, type),
                  xla::CreateScalarAddComputation(type, builder), axes),
      bounds);
}

}  // namespace

Dims DimsOf(XlaOp array) {
  const xla::Shape shape = ShapeOf(array);
  Dims dims(shape.dimensions().size());
  for (size_t d = 0; d < dims.size(); ++d) {
    dims[d].bound = shape.dimensions(d);
    if (shape.is_dynamic_dimension(d)) {
      dims[d].size = xla::GetDimensionSize(array, d);
    }
  }
  return dims;
}

std::vector<int64_t> BoundsOf(const Dims& dims) {
  std::vector<int64_t> bounds;
  for (const Dim& dim : dims) bounds.push_back(dim.bound);
  return bounds;
}

int64_t ElementsIn(const Dims& dims) {
  int64_t count = 1;
  for (const Dim& dim : dims) count *= dim.bound;
  return count;
}

Dims With(Dims dims, const Dim& last) {
  dims.push_back(last);
  return dims;
}

Dims BatchOf(const Dims& matrices) {
  return {matrices.begin(), matrices.end() - 2};
}

tensorflow::PartialTensorShape PartialShapeOf(const Dims& dims) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : dims) {
    sizes.push_back(dim.is_dynamic() ? -1 : dim.bound);
  }
  tensorflow::PartialTensorShape shape;
  const bool ok =
      tensorflow::PartialTensorShape::BuildPartialTensorShape(sizes, &shape)
          .ok();
  return ok ? shape : tensorflow::PartialTensorShape();
}

void MergeDims(const Dims& dims, int first, Dims& result) {
  for (size_t d = 0; d < dims.size(); ++d) {
    const Dim& dim = dims[d];
    Dim& merged = result[first + d];
    if (dim.is_one()) continue;
    // A static size wins. Of two dynamic sizes, the one that is not 1 wins.
    if (merged.is_one() || !dim.is_dynamic()) {
      merged = dim;
    } else if (merged.is_dynamic()) {
      merged = {std::max(merged.bound, dim.bound),
                xla::Select(IsOne(merged.size), dim.size, merged.size)};
    }
  }
}

XlaOp WithoutSizes(XlaOp array) {
  const xla::Shape shape = ShapeOf(array);
  for (size_t d = 0; d < shape.dimensions().size(); ++d) {
    if (shape.is_dynamic_dimension(d)) {
      array = xla::RemoveDynamicDimension(array, d);
    }
  }
  return array;
}

XlaOp WithSizes(XlaOp array, const Dims& dims) {
  for (size_t d = 0; d < dims.size(); ++d) {
    if (dims[d].is_dynamic()) {
      array = xla::SetDimensionSize(array, dims[d].size, d);
    }
  }
  return array;
}

XlaOp WithUpperBound(XlaOp counts, int64_t bound) {
  // The hint is a literal with a bound for each element. A larger batch gets no
  // hint, because that literal would take too much of the compiler's memory.
  constexpr int64_t kMaxCounts = 1 << 20;
  const xla::Shape shape = ShapeOf(counts);
  if (shape.element_type() != xla::S64 ||
      xla::ShapeUtil::ElementsIn(shape) > kMaxCounts) {
    return counts;
  }
  const xla::Literal bounds = xla::LiteralUtil::CreateFullWithDescendingLayout(
      shape.dimensions(), bound);
  // XLA's analysis of sizes reads this call, and a later pass removes it.
  return xla::CustomCall(counts.builder(), "SetBound", {counts}, shape,
                         /*opaque=*/"", /*has_side_effect=*/false,
                         /*output_operand_aliasing=*/{}, &bounds);
}

XlaOp ZeroPadding(XlaOp array, const Dims& dims) {
  const xla::Shape indices =
      xla::ShapeUtil::MakeShape(xla::S32, BoundsOf(dims));
  for (size_t d = 0; d < dims.size(); ++d) {
    if (!dims[d].is_dynamic()) continue;
    const XlaOp inside =
        xla::Lt(xla::Iota(array.builder(), indices, d), dims[d].size);
    array = xla::Select(inside, array, xla::ZerosLike(array));
  }
  return array;
}

XlaOp FitToBounds(XlaOp array, const Dims& dims) {
  const Dims from = DimsOf(array);
  array = WithoutSizes(array);
  for (size_t d = 0; d < from.size(); ++d) {
    array = Resize(array, d, from[d].bound, dims[d].bound);
  }
  return array;
}

XlaOp BroadcastToBounds(XlaOp array, int first, const Dims& result) {
  const Dims dims = DimsOf(array);
  std::vector<int64_t> bounds = BoundsOf(dims);
  array = WithoutSizes(array);
  for (int d = 0; d < static_cast<int>(dims.size()); ++d) {
    if (!dims[d].is_dynamic()) continue;
    bounds[d] = result[first + d].bound;
    array = Resize(array, d, dims[d].bound, bounds[d]);
    if (bounds[d] <= 1) continue;
    // If the run-time size is 1, every position takes the first entry.
    const XlaOp repeated =
        BroadcastAt(Resize(array, d, bounds[d], 1), 0, bounds);
    array = xla::Select(IsOne(dims[d].size), repeated, array);
  }
  return BroadcastAt(array, first, BoundsOf(result));
}

StaticOperand ToStaticOperand(XlaOp array, const Dims& dims) {
  xla::XlaBuilder* builder = array.builder();
  const Dims own = DimsOf(array);
  const int first = static_cast<int>(dims.size() - own.size());
  XlaOp fits = xla::ConstantR0(builder, true);
  Dims expanded(dims.size());
  for (int d = 0; d < static_cast<int>(dims.size()); ++d) {
    const Dim dim = d < first ? Dim() : own[d - first];
    if (dims[d].is_dynamic() || !dim.is_one()) expanded[d] = dims[d];
    if (dim.is_one() || !(dim.is_dynamic() || dims[d].is_dynamic())) continue;
    const XlaOp size = dim.SizeIn(builder);
    fits = fits & (IsOne(size) | xla::Eq(size, dims[d].SizeIn(builder)));
    if (!dim.is_dynamic())
      array = Resize(array, d - first, dim.bound, dims[d].bound);
  }
  return {ZeroPadding(BroadcastToBounds(array, first, expanded), expanded),
          BoundsOf(expanded), fits};
}

XlaOp SumToShape(XlaOp array, const Dims& dims, const Dims& target) {
  Dims aligned(dims.size() - target.size());
  aligned.insert(aligned.end(), target.begin(), target.end());
  std::vector<int64_t> summed;
  // Dimensions that are dynamic in the target. Only the run-time size says
  // whether one was broadcast from 1, so both results are made and one chosen.
  std::vector<int64_t> undecided;
  for (size_t d = 0; d < dims.size(); ++d) {
    if (aligned[d].is_one() && !dims[d].is_one()) summed.push_back(d);
    if (aligned[d].is_dynamic()) undecided.push_back(d);
  }
  if (summed.empty() && undecided.empty()) {
    return xla::Reshape(array, BoundsOf(target));
  }

  const xla::PrimitiveType type = ShapeOf(array).element_type();
  const bool is_half = type == xla::F16 || type == xla::BF16;
  if (is_half) array = xla::ConvertElementType(array, xla::F32);
  array = SumKeepingDims(ZeroPadding(array, dims), summed);
  for (const int64_t d : undecided) {
    const XlaOp total =
        BroadcastAt(SumKeepingDims(array, {d}), 0, BoundsOf(DimsOf(array)));
    array = xla::Select(IsOne(aligned[d].size), total, array);
    array = Resize(array, d, dims[d].bound, aligned[d].bound);
  }
  if (is_half) array = xla::ConvertElementType(array, type);
  return WithSizes(xla::Reshape(array, BoundsOf(target)), target);
}

}  // namespace tf_where
