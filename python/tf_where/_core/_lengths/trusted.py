"""The ops that XLA gets right on a run-time length, by the tests of `test_run_time_lengths`."""

import tensorflow as tf

from tf_where._core import _compatibility, _op_axes, _op_types
from tf_where._core._lengths import slices

_HAS_INCLUSIVE_SCANS = _compatibility.TENSORFLOW >= (2, 22)
_ANYWHERE = _op_types.named("""
    Assert AvgPoolGrad BatchMatMulV2 BiasAddGrad Bitcast BroadcastArgs BroadcastGradientArgs
    BroadcastTo ConcatV2 Cross DynamicStitch Einsum ExpandDims Fill GatherNd GatherV2 IdentityN
    InTopKV2 L2Loss LogSoftmax LowerBound MatMul MatrixBandPart MaxPool MaxPoolGrad OneHot Pack Pad
    PadV2 RandomUniform Range Reshape ResizeBilinearGrad ResourceGather ResourceScatterAdd
    ResourceScatterNdAdd ResourceScatterUpdate ReverseSequence ReverseV2 Select Slice Softmax
    SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits Split SplitV Tile TopKV2
    StatelessRandomUniformV2 Transpose Unpack UpperBound Where XlaDynamicUpdateSlice
""").union(_op_types.ELEMENTWISE, _op_types.REDUCTIONS, _op_types.SHAPE_QUERIES)
_FAMILIES = tuple(
    _op_types.named("""
    Conv2D Conv3D Depthwise FusedBatchNorm Optional TensorList TensorScatter TfWhere> UnsortedSeg
""")
)
# These are right if they do not work along that length.
_IN_A_BATCH = _op_types.named("AvgPool MatrixDiagPartV3 MatrixDiagV3 MatrixInverse ResizeBilinear")


def is_trusted(op: tf.Operation) -> bool:
    """Whether XLA gets `op` right as it is."""
    if op.type in _op_types.SCANS:
        return _HAS_INCLUSIVE_SCANS and not op.get_attr("exclusive")
    if op.type in ("StridedSlice", "StridedSliceGrad"):
        return slices.is_safe(op)
    if op.type in _IN_A_BATCH and (shape := op.inputs[0].shape).rank:
        return all(shape[axis] is not None for axis in _op_axes.worked_along(op, 0))
    if op.type == "Squeeze":  # With no axis, the rank would depend on the length.
        return bool(op.get_attr("squeeze_dims"))
    return op.type in _ANYWHERE or op.type.startswith(_FAMILIES)


def check(graph: tf.Graph, consumers: list[tf.Operation]) -> None:
    """Refuses a compiled function in which such a length reaches any other op."""
    if doubtful := sorted({op.type for op in consumers if not is_trusted(op)}):
        raise ValueError(
            f"tf_where: in the compiled function {graph.name}, a length that depends on the data "
            f"reaches {', '.join(doubtful)}, where XLA may silently get it wrong. Pass size= to "
            "boolean_mask, argwhere, nonzero or unique, and an axis to tf.squeeze. If the op is in "
            "a lazy branch, move it out of that, or turn jit_compile off."
        )
