#include "tf_ops/common/xla/ffi.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "xla/shape_util.h"

namespace tf_where {

std::vector<xla::XlaOp> CallHandler(const char* name,
                                    const std::vector<xla::XlaOp>& operands,
                                    const std::vector<ResultSpec>& results,
                                    const std::vector<int64_t>& parameters,
                                    bool has_side_effect) {
  xla::XlaBuilder* builder = operands.front().builder();
  std::vector<xla::XlaOp> flat;
  for (const xla::XlaOp operand : operands) {
    flat.push_back(
        builder->ReportErrorOrReturn([&]() -> absl::StatusOr<xla::XlaOp> {
          const absl::StatusOr<xla::Shape> shape = builder->GetShape(operand);
          if (!shape.ok()) return shape.status();
          return xla::Reshape(operand, {xla::ShapeUtil::ElementsIn(*shape)});
        }));
  }
  std::vector<xla::Shape> shapes;
  for (const ResultSpec& result : results) {
    int64_t size = 1;
    for (const int64_t dim : result.dims) size *= dim;
    shapes.push_back(xla::ShapeUtil::MakeShape(result.type, {size}));
  }
  const xla::XlaOp call = xla::CustomCall(
      builder, name, flat, xla::ShapeUtil::MakeTupleShape(shapes),
      absl::StrCat("{parameters = array<i64: ", absl::StrJoin(parameters, ", "),
                   ">}"),
      has_side_effect, /*output_operand_aliasing=*/{},
      /*literal=*/nullptr, xla::CustomCallSchedule::SCHEDULE_NONE,
      xla::CustomCallApiVersion::API_VERSION_TYPED_FFI);
  std::vector<xla::XlaOp> outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    outputs.push_back(
        xla::Reshape(xla::GetTupleElement(call, i), results[i].dims));
  }
  return outputs;
}

}  // namespace tf_where
