#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace tf_where {

REGISTER_OP("TfWhere>IsNonzero")
    .Input("x: T")
    .Output("is_nonzero: bool")
    .Attr("T: type")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape)
    .Doc(R"doc(
Tests each number as NumPy does: NaN and denormals are true, -0.0 is false.
)doc");

}  // namespace tf_where
