"""What each op does with the axes of its inputs, and whether XLA gets that right at any length.

Three readers have a rule for each `Form`. `_op_axes` finds the axes along which elements meet,
`_padding.axes` those that reach the result index for index, and `_lengths.trusted` the ops that may
follow a run-time length. An op that is not listed is handled safely, but slowly or with an error.
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from tf_where._core import _op_types
from tf_where._core._op_types import named


class Form(enum.Enum):
    """How an op treats axes. `n` is the number in its `Entry`."""

    UNKNOWN = "Any element of the result may depend on any of the inputs."
    ELEMENTWISE = "Each element comes from the same place in the inputs, which broadcast."
    UNMIXED = "No two elements meet, but they may get other places."
    RESHAPE = "It keeps the order of the elements."
    UNIT_AXES = "It adds or removes axes of size 1."
    BITCAST = "It may split elements along a new last axis, or join them along the last."
    ONE_HOT = "It adds an axis of classes."
    STACK = "It joins its inputs along a new axis."
    CONCAT = "It joins them along the axis that its last input names."
    REDUCTION = "It folds, scans or reverses the axes that its second input names."
    MASKED_REDUCTION = "It folds the axes that its third input names, under a mask."
    ALONG_NAMED = "It works along the axes that input n names."
    GATHER = "It picks along the axis that its third input names."
    LOOKUP = "Its second input holds indices, each in its last n axes."
    SOFTMAX = "It works along the last axis, and keeps the others."
    ALONG_THE_LAST = "It works along the last n axes."
    BATCHED = "The first axis of each input is a batch."
    IMAGES = "Input n is a batch of images."
    BATCH_NORM = "In training, it sums all axes but the channels."
    ROW_LAYER = "The first input has rows along its last axis, and a mask of them may follow."
    ROWS_WITH_CLASSES = "The same, with an integer for each row as the last input."
    DROPOUT = "It keeps the shape, and draws by the place of each element."
    # What these do along an axis changes its size, or else is no more than a new place for it.
    PRODUCT = "It sums over the axes that two inputs share."
    BROADCAST = "It repeats its input as broadcasting does."
    TILE = "It repeats its input along any axes."
    PAD = "It makes axes longer."
    SLICE = "It takes a range along each axis."
    STRIDED_SLICE = "The same with steps, and it may add and remove axes."
    SPLIT = "It cuts its second input along the axis that the first names."
    SPLIT_UNEVENLY = "It cuts its first input along the axis that the third names."
    TRANSPOSE = "It changes the order of the axes."
    UNSTACK = "It has a result for each index of an axis."


SHOWN_BY_SIZE = frozenset(list(Form)[list(Form).index(Form.PRODUCT) :])


class Lengths(enum.Enum):
    """Where XLA on a CPU may give an op a run-time length, by `test_run_time_lengths`."""

    NOWHERE = "XLA gets it wrong, or it has not been tried."
    ANYWHERE = "On any axis."
    IN_A_BATCH = "On an axis that the op does not work along."
    BY_ATTRS = "It depends on the op's attrs."


class Entry(NamedTuple):
    """What is known of one op."""

    form: Form = Form.UNKNOWN
    lengths: Lengths = Lengths.NOWHERE
    n: int = 0


_NO, _ANY, _BATCH, _ATTRS = Lengths
_ROWS: list[tuple[str | Iterable[str], Entry]] = [
    (_op_types.ELEMENTWISE | {"Select"}, Entry(Form.ELEMENTWISE, _ANY)),
    ("OnesLike", Entry(Form.ELEMENTWISE)),
    ("IdentityN TfWhere>BatchSelect", Entry(Form.UNMIXED, _ANY)),
    ("Reshape", Entry(Form.RESHAPE, _ANY)),
    ("ExpandDims", Entry(Form.UNIT_AXES, _ANY)),
    ("Squeeze", Entry(Form.UNIT_AXES, _ATTRS)),
    ("Bitcast", Entry(Form.BITCAST, _ANY)),
    ("OneHot", Entry(Form.ONE_HOT, _ANY)),
    ("Pack", Entry(Form.STACK, _ANY)),
    ("ConcatV2", Entry(Form.CONCAT, _ANY)),
    (_op_types.REDUCTIONS | {"ReverseV2"}, Entry(Form.REDUCTION, _ANY)),
    (_op_types.SCANS, Entry(Form.REDUCTION, _ATTRS)),
    ("TfWhere>MaskedArgReduce TfWhere>MaskedReduce", Entry(Form.MASKED_REDUCTION, _ANY)),
    ("TfWhere>MaskedReduceGrad", Entry(Form.ALONG_NAMED, _ANY, 2)),
    ("Roll", Entry(Form.ALONG_NAMED, _NO, 2)),
    ("GatherV2", Entry(Form.GATHER, _ANY)),
    ("ResourceGather", Entry(Form.LOOKUP, _ANY)),
    ("GatherNd", Entry(Form.LOOKUP, _ANY, 1)),
    ("ResourceGatherNd", Entry(Form.LOOKUP, _NO, 1)),
    ("LogSoftmax Softmax TopKV2", Entry(Form.SOFTMAX, _ANY)),
    ("FFT IFFT IRFFT RFFT", Entry(Form.ALONG_THE_LAST, _NO, 1)),
    ("MatrixDiagV3", Entry(Form.ALONG_THE_LAST, _BATCH, 1)),
    ("MatrixBandPart TfWhere>TopologicalSort", Entry(Form.ALONG_THE_LAST, _ANY, 2)),
    ("MatrixDiagPartV3 MatrixInverse", Entry(Form.ALONG_THE_LAST, _BATCH, 2)),
    (
        """Cholesky FFT2D IFFT2D IRFFT2D MatrixDeterminant MatrixSetDiagV3 MatrixSolve
        MatrixTriangularSolve Qr RFFT2D SelfAdjointEigV2 Svd""",
        Entry(Form.ALONG_THE_LAST, _NO, 2),
    ),
    (
        """InTopKV2 LowerBound SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits
        TfWhere>MaskedAttention TfWhere>Unique UpperBound""",
        Entry(Form.BATCHED, _ANY),
    ),
    ("Conv2D Conv3D DepthwiseConv2dNative MaxPool", Entry(Form.IMAGES, _ANY)),
    ("AvgPool ResizeBilinear", Entry(Form.IMAGES, _BATCH)),
    (
        """AvgPool3D Conv DepthToSpace ExtractImagePatches LRN MaxPool3D ResizeNearestNeighbor
        SpaceToDepth""",
        Entry(Form.IMAGES),
    ),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", Entry(Form.IMAGES, _ANY, 2)),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", Entry(Form.BATCH_NORM, _ANY)),
    ("TfWhere>Dense TfWhere>Norm TfWhere>QuantizedDense", Entry(Form.ROW_LAYER, _ANY)),
    ("TfWhere>LinearCrossEntropy TfWhere>RoutedDense", Entry(Form.ROWS_WITH_CLASSES, _ANY)),
    ("TfWhere>Dropout", Entry(Form.DROPOUT, _ANY)),
    ("BatchMatMulV2 Einsum MatMul", Entry(Form.PRODUCT, _ANY)),
    ("BatchMatMulV3", Entry(Form.PRODUCT)),
    ("BroadcastTo", Entry(Form.BROADCAST, _ANY)),
    ("Tile", Entry(Form.TILE, _ANY)),
    ("Pad PadV2", Entry(Form.PAD, _ANY)),
    ("MirrorPad", Entry(Form.PAD)),
    ("Slice TensorListFromTensor TensorListPushBack TensorListSetItem", Entry(Form.SLICE, _ANY)),
    ("StridedSlice", Entry(Form.STRIDED_SLICE, _ATTRS)),
    ("StridedSliceGrad", Entry(lengths=_ATTRS)),
    ("Split", Entry(Form.SPLIT, _ANY)),
    ("SplitV", Entry(Form.SPLIT_UNEVENLY, _ANY)),
    ("Transpose", Entry(Form.TRANSPOSE, _ANY)),
    ("Unpack", Entry(Form.UNSTACK, _ANY)),
    (_op_types.SHAPE_QUERIES, Entry(lengths=_ANY)),
    (
        """Assert AvgPoolGrad BiasAddGrad BroadcastArgs BroadcastGradientArgs Cross DynamicStitch
        Fill L2Loss MaxPoolGrad RandomUniform Range ResizeBilinearGrad ResourceScatterAdd
        ResourceScatterNdAdd ResourceScatterUpdate ReverseSequence StatelessRandomUniformV2 Where
        XlaDynamicUpdateSlice""",
        Entry(lengths=_ANY),
    ),
]
# Any other op whose name starts like this may get a run-time length anywhere.
_FAMILIES = tuple(
    named("""
    Conv2D Conv3D Depthwise FusedBatchNorm Optional TensorList TensorScatter TfWhere> UnsortedSeg
""")
)
_TABLE = {
    name: entry
    for names, entry in _ROWS
    for name in (named(names) if isinstance(names, str) else names)
}


def entry_of(op_type: str) -> Entry:
    """What is known of an op of this type."""
    return _TABLE.get(op_type) or Entry(lengths=_ANY if op_type.startswith(_FAMILIES) else _NO)


def of_form(*forms: Form) -> frozenset[str]:
    """The types of the ops that have one of these forms."""
    return frozenset(name for name, entry in _TABLE.items() if entry.form in forms)
