// Under XLA, the sort is a call of its CPU kernel.

#include <vector>

#include "tf_ops/common/xla/ffi.h"
#include "tf_ops/common/xla/lowering.h"
#include "tf_ops/graphs/shapes.h"
#include "tf_ops/graphs/xla_call.h"
#include "xla/hlo/builder/lib/constants.h"

namespace tf_where {
namespace {

using xla::XlaOp;

class GraphLowering : public Lowering {
 public:
  using Lowering::Lowering;

  static constexpr bool kHasDtype = false;

  void Compile(XlaOpKernelContext* ctx) override {
    const Dims dims = DimsOf(ctx->Input(0));
    MatrixShapes shapes;
    OP_REQUIRES_OK(ctx, InferGraphs(PartialShapeOf(dims), &shapes));
    const Dims batch = BatchOf(dims);
    const Dim& nodes = dims.back();
    if (const Dim& rows = dims[batch.size()];
        rows.is_dynamic() || nodes.is_dynamic()) {
      const XlaOp sides[] = {rows.SizeIn(ctx->builder()),
                             nodes.SizeIn(ctx->builder())};
      Require(ctx, xla::Eq(sides[0], sides[1]),
              "topological_sort: adjacency must be square matrices, but has "
              "the sides",
              {sides[0], sides[1]});
    }
    // Padding nodes have no edges and the highest numbers, so they come last.
    const XlaOp adjacency =
        FitToBounds(ZeroPadding(WithoutSizes(ctx->Input(0)), dims),
                    With(With(batch, nodes), nodes));
    const std::vector<XlaOp> results = CallHandler(
        kGraphHandler, {adjacency},
        {{xla::S64, BoundsOf(With(batch, nodes))}, {xla::S64, BoundsOf(batch)}},
        {ElementsIn(batch), nodes.bound});
    const XlaOp real = nodes.SizeIn(ctx->builder());
    const XlaOp order = xla::Select(xla::Lt(results[0], real), results[0],
                                    xla::FullLike(results[0], -1));
    const XlaOp padding = xla::ScalarLike(real, nodes.bound) - real;
    ctx->SetOutput(0, WithSizes(order, With(batch, nodes)));
    ctx->SetOutput(
        1, WithSizes(WithUpperBound(results[1] - padding, nodes.bound), batch));
  }
};

const XlaLowering<GraphLowering> kGraph("TfWhere>TopologicalSort",
                                        Target::kCpuOnly);

}  // namespace
}  // namespace tf_where
