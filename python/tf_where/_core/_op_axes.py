"""The axes along which each of TensorFlow's ops moves or combines elements."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core import _op_types
from tf_where._core._op_types import named

# What these do along an axis changes its size, or else it is no more than a new place for it.
SHOWN_BY_SIZE = named("""
    BatchMatMulV2 BatchMatMulV3 BroadcastTo Einsum MatMul MirrorPad Pad PadV2 Slice Split SplitV
    StridedSlice TensorListFromTensor TensorListPushBack TensorListSetItem Tile Transpose Unpack
""")
_ALONG_NONE = (
    _op_types.ELEMENTWISE
    | SHOWN_BY_SIZE
    | named("""
        Bitcast ExpandDims IdentityN OneHot OnesLike Pack Select Squeeze TfWhere>BatchSelect
    """)
)
# Which input names the axes.
_NAMED_BY_INPUT = (
    dict.fromkeys(_op_types.REDUCTIONS | _op_types.SCANS | {"ReverseV2"}, 1)
    | dict.fromkeys(_op_types.MASKED_REDUCTIONS | {"GatherV2", "Roll"}, 2)
    | {"ConcatV2": -1}
)
# How many of the last axes.
_ALONG_THE_LAST = {
    name: count
    for count, names in enumerate(
        [
            "FFT IFFT IRFFT LogSoftmax MatrixDiagV3 RFFT Softmax TopKV2",
            """Cholesky FFT2D IFFT2D IRFFT2D MatrixBandPart MatrixDeterminant MatrixDiagPartV3
            MatrixInverse MatrixSetDiagV3 MatrixSolve MatrixTriangularSolve Qr RFFT2D
            SelfAdjointEigV2 Svd TfWhere>TopologicalSort""",
        ],
        1,
    )
    for name in named(names)
}
# The first axis of each input is a batch.
_BATCHED = named("""
    InTopKV2 LowerBound SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits
    TfWhere>MaskedAttention TfWhere>Unique UpperBound
""")
# The first input has rows along its last axis, and a mask of them may follow.
_ON_ROWS = named("TfWhere>Dense TfWhere>LinearCrossEntropy TfWhere>Norm TfWhere>RoutedDense")
# The last input has an integer for each of those rows.
_WITH_INTEGERS = named("TfWhere>LinearCrossEntropy TfWhere>RoutedDense")
# Which input has a batch of images.
_ON_IMAGES = dict.fromkeys(
    named("""
        AvgPool AvgPool3D Conv Conv2D Conv3D DepthToSpace DepthwiseConv2dNative ExtractImagePatches
        LRN MaxPool MaxPool3D ResizeBilinear ResizeNearestNeighbor SpaceToDepth
    """),
    0,
) | {"Conv2DBackpropInput": 2, "Conv3DBackpropInputV2": 2}


def _reversed_axes(op: tf.Operation) -> list[int] | None:
    """Of a strided slice. Past an ellipsis they count from the end."""
    if (steps := tf.get_static_value(op.inputs[3])) is None:
        return None
    taking = [i for i in range(len(steps)) if not op.get_attr("new_axis_mask") >> i & 1]
    ellipsis = op.get_attr("ellipsis_mask") or 1 << len(steps)
    return [n - len(taking) * (1 << i > ellipsis) for n, i in enumerate(taking) if steps[i] < 0]


def _summed_axes(op: tf.Operation, index: int) -> list[int]:
    """Of an einsum. Past an ellipsis they count from the end."""
    operands, kept = tf.compat.as_str(op.get_attr("equation")).split("->")
    head, _, tail = operands.split(",")[index].partition("...")
    return [i for i, name in [*enumerate(head), *enumerate(tail, -len(tail))] if name not in kept]


def _axes(op: tf.Operation, index: int, rank: int) -> Any:
    if op.type in ("GatherV2", "GatherNd", "ResourceGather", "ResourceGatherNd") and index == 1:
        return [-1] if op.type.endswith("Nd") else []
    if op.type in _NAMED_BY_INPUT:
        return tf.get_static_value(op.inputs[_NAMED_BY_INPUT[op.type]])
    if op.type in _ALONG_THE_LAST:
        return range(-_ALONG_THE_LAST[op.type], 0)
    if op.type in _ON_ROWS and index <= op.get_attr("num_masks"):
        return [] if index else [-1]
    if op.type in _WITH_INTEGERS and index == len(op.inputs) - 1:
        return []
    if op.type in _BATCHED or _ON_IMAGES.get(op.type) == index:
        return range(1, rank)
    if op.type.startswith("FusedBatchNorm") and "Grad" not in op.type:
        # In training, it sums all but the channels. A layer norm puts its rows there.
        channels = 1 if op.get_attr("data_format").startswith(b"NC") else rank - 1
        return [i for i in range(rank) if op.get_attr("is_training") and rank > 1 and i != channels]
    if op.type.startswith("TfWhere>") and "batch_dims" in op.node_def.attr:
        return range(op.get_attr("batch_dims"), rank)
    if op.type == "StridedSlice":
        return _reversed_axes(op)
    if op.type == "Einsum":
        return _summed_axes(op, index)
    if op.type == "MatMul" and index == 0:
        return [0 if op.get_attr("transpose_a") else 1]
    if op.type == "TensorListFromTensor":
        return [0]
    return [] if op.type in _ALONG_NONE else None


def worked_along(op: tf.Operation, index: int) -> set[int]:
    """Those axes of an input of known rank. For an op that is not known, all of them.

    For the ops in `SHOWN_BY_SIZE`, it leaves out the axes whose size changes.
    """
    rank = op.inputs[index].shape.rank
    axes = _axes(op, index, rank)
    return set(range(rank)) if axes is None else {int(axis) % rank for axis in np.ravel(axes)}


def keeps_first_axis(op: tf.Operation, index: int) -> bool:
    """Whether the first axis of an input is known to be the first of the only result, whole."""
    is_alone = len(op.outputs) == 1 or op.type in _ON_ROWS
    before, after = op.inputs[index].shape, op.outputs[0].shape if is_alone else None
    if not (after and before.rank and after.rank and before[0] == after[0]):
        return False
    if op.type == "Einsum":
        operands, kept = tf.compat.as_str(op.get_attr("equation")).split("->")
        return bool(operands.split(",")[index][0] == kept[0] != ".")
    if op.type in ("Pad", "Transpose"):
        values = tf.get_static_value(op.inputs[1])
        return values is not None and not np.any(values[0])
    if op.type.startswith("BatchMatMul"):
        return bool(before.rank == after.rank > 2)
    if op.type == "StridedSlice":
        is_whole = op.get_attr("begin_mask") & op.get_attr("end_mask") & 1
        steps = tf.get_static_value(op.inputs[3])
        return bool(is_whole and steps is not None and steps[0] == 1)
    if op.type in ("ExpandDims", "Reshape", "Squeeze"):
        return before[0] is not None
    is_batch = op.type in _BATCHED | _ON_ROWS | _ON_IMAGES.keys() | _op_types.REDUCTIONS | {
        "MatMul",
        "Softmax",
    }
    return is_batch and (op.type, index) != ("MatMul", 1) and 0 not in worked_along(op, index)
