"""The ops of a traced graph as steps that can be run again, on other inputs."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

import tensorflow as tf

from tf_where._core import _subgraphs, _tf_private
from tf_where._padding import axes
from tf_where._padding.axes import Carried, Operands
from tf_where._padding.dims import Dim, Entries

Run = Callable[[list[tf.Tensor]], list[tf.Tensor]]

ROWWISE, SPARSE_LOSS = "Rowwise", "SparseSoftmaxCrossEntropyWithLogits"
# A mixture of experts. Its second input is the routes, and a negative one costs nothing.
EXPERTS = "Experts"
# Dropout on stock ops, and either kind.
DROPOUT = "Dropout"
DROPOUTS = frozenset([DROPOUT, "TfWhere>Dropout"])
# The attribute by which a result tells the step that `mark_as_rowwise` has made of it.
_NOTE = "_tf_where_step"


class Known(Protocol):
    """What is known of the tensors before a step."""

    def dims(self, tensor: tf.Tensor) -> list[Dim]:
        """The sizes of a tensor's axes."""

    def entries(self, tensor: tf.Tensor) -> Entries:
        """The values of a small tensor."""


@dataclasses.dataclass(eq=False)
class Step:
    """One op, or a few that only make sense together.

    Attributes:
        op: The last of them.
        kind: The type of an op that the step acts like.
        inputs: What it reads.
        axes: For each input, the axes that are carried to the results.
        run: Adds the step to the graph again. None if that would repeat an effect, or lose a
            gradient.
        operands: The sizes and values of a single op's inputs, if its ranks are known.
    """

    op: tf.Operation
    kind: str
    inputs: list[tf.Tensor]
    axes: list[Carried]
    run: Run | None
    operands: Operands | None = None

    @property
    def outputs(self) -> list[tf.Tensor]:
        """Those that `run` gives anew."""
        return list(self.op.outputs[: None if self.kind == self.op.type else 1])


def mark_as_rowwise(
    result: tf.Tensor,
    sources: list[tf.Tensor],
    count: int,
    function: Callable[..., tf.Tensor],
    kind: str = ROWWISE,
) -> None:
    """Says that `result` is `function(*sources)`, which carries the first `count` axes of each."""
    graph = result.graph if tf.is_symbolic_tensor(result) else None
    if graph and all(getattr(each, "graph", None) is graph for each in sources):
        carried = [{axis: axis for axis in range(count)}] * len(sources)
        step = Step(result.op, kind, sources, carried, lambda new: [function(*new)])
        setattr(result, _NOTE, step)


def _can_copy(op: tf.Operation) -> bool:
    calls = _subgraphs.calls_a_function(op)
    has_handles = any(each.dtype in (tf.resource, tf.variant) for each in (*op.inputs, *op.outputs))
    return not (op.op_def.is_stateful or calls or has_handles or _tf_private.has_own_gradient(op))


def _source(tensor: tf.Tensor, *types: str) -> tf.Operation | None:
    """The op that makes a tensor, past any identities, if it has one of these types."""
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor.op if tensor.op.type in types and tensor.value_index == 0 else None


def silu(op: tf.Operation) -> Step | None:
    """`tf.nn.silu`, whose custom gradient only saves memory."""
    if not (product := _source(op.inputs[0], "Mul")):
        return None
    x, gate = product.inputs
    if not (sigmoid := _source(gate, "Sigmoid")) or x.shape.rank is None:
        return None
    scaled = _source(sigmoid.inputs[0], "Mul")
    if not scaled or scaled.inputs[1] is not x or tf.get_static_value(scaled.inputs[0]) != 1:
        return None
    carried = {axis: axis for axis in range(x.shape.rank)}
    return Step(op, "Silu", [x], [carried], lambda inputs: [inputs[0] * tf.sigmoid(inputs[0])])


def _deterministic_loss(op: tf.Operation) -> Step | None:
    """The select with which the sparse cross-entropy ends, after `enable_op_determinism`."""
    negative = _source(op.inputs[2], "Neg") if op.type == "Select" else None
    gather = negative and _source(negative.inputs[0], "GatherV2")
    logarithm = gather and _source(gather.inputs[0], "LogSoftmax")
    if not (
        gather and logarithm and SPARSE_LOSS in op.name and logarithm.inputs[0].shape.rank == 2
    ):
        return None
    inputs = [logarithm.inputs[0], gather.inputs[1]]
    return Step(op, SPARSE_LOSS, inputs, [{}, {}], lambda new: [_ON_ROWS[SPARSE_LOSS](op, *new)])


def _dot(op: tf.Operation, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(x, [-1, x.shape[-1]])
    (result,) = _tf_private.copy_op(op, [rows, kernel])
    return tf.reshape(result, tf.concat([tf.shape(x)[:-1], result.shape[1:]], 0))


# Ops on the rows of matrices, which TensorFlow and Keras wrap in reshapes for other ranks.
_ON_ROWS: dict[str, Callable[[tf.Operation, tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "MatMul": _dot,
    "GatherV2": lambda _, x, i: tf.gather(x, i, batch_dims=x.shape.rank - 1),
    SPARSE_LOSS: lambda _, x, y: tf.nn.sparse_softmax_cross_entropy_with_logits(y, x),
    "SoftmaxCrossEntropyWithLogits": lambda _, x, y: tf.nn.softmax_cross_entropy_with_logits(y, x),
}


def _on_rows(op: tf.Operation, known: Known) -> Step | None:
    """A reshape that ends such a wrapping."""
    if (inner := _source(op.inputs[0], "Select", *_ON_ROWS)) is None:
        return None
    loss = _deterministic_loss(inner)
    kind, operands = (loss.kind, loss.inputs) if loss else (inner.type, inner.inputs)
    if kind not in _ON_ROWS or not (flat := _source(operands[0], "Reshape")):
        return None
    x, other, result = flat.inputs[0], operands[1], op.outputs[0]
    if kind == "MatMul":
        is_plain = not inner.get_attr("transpose_a") and other.shape.is_fully_defined()
        depth = other.shape[int(inner.get_attr("transpose_b"))]
        fits = is_plain and x.shape[-1:] == [depth] and result.shape.rank == x.shape.rank
    elif flat_other := _source(other, "Reshape"):
        other, rows = flat_other.inputs[0], known.dims(flat.outputs[0])
        fits = len(rows) == 2 and [rows[1].key] == [each.key for each in known.dims(x)[-1:]]
        fits &= kind != "GatherV2" or inner.get_attr("batch_dims") == 1
    else:
        return None
    if not fits or (x.shape.rank or 0) < 3 or None in (other.shape.rank, result.shape.rank):
        return None
    # The leading sizes are those of an input, and the op itself checks that the inputs agree.
    count = x.shape.rank - 1
    stated = axes.stated_dims(_operands(op, known, list(op.inputs)))[:count]
    sources = [x] if kind == "MatMul" else [x, other]
    leading = [[each.key for each in known.dims(source)[:count]] for source in sources]
    if [each.key for each in stated] not in leading:
        return None
    has_last_axis = kind in ("MatMul", "GatherV2")
    other_rank = count + (not kind.startswith("Sparse"))
    if result.shape.rank != count + has_last_axis or sources[-1].shape.rank != other_rank:
        return None
    carried = {axis: axis for axis in range(count)}
    return Step(
        op,
        f"{kind}OnRows",
        [x, other],
        [carried, carried if len(sources) == 2 else {}],
        lambda inputs: [_ON_ROWS[kind](inner, *inputs)],
    )


def _operands(op: tf.Operation, known: Known, inputs: list[tf.Tensor]) -> axes.Operands:
    return axes.Operands(op, list(map(known.dims, inputs)), list(map(known.entries, inputs)))


def _inputs(op: tf.Operation) -> list[tf.Tensor]:
    """A reshape of tokens that have just been flattened is one of those tokens."""
    is_reshape = op.type == "Reshape" and op.inputs[0].shape.rank == 2
    flat = _source(op.inputs[0], "Reshape") if is_reshape else None
    return [flat.inputs[0], op.inputs[1]] if flat and _can_copy(flat) else list(op.inputs)


def step_of(op: tf.Operation, known: Known) -> Step:
    """The step that ends with an op."""
    step: Step | None = getattr(op.outputs[0], _NOTE, None) if op.outputs else None
    if step:
        return step
    if op.type == "IdentityN" and (step := silu(op)):
        return step
    if step := _deterministic_loss(op):
        return step
    if op.type == "Reshape" and (step := _on_rows(op, known)):
        return step
    inputs = _inputs(op)
    run: Run | None = (lambda new: _tf_private.copy_op(op, new)) if _can_copy(op) else None
    if not op.outputs or any(each.shape.rank is None for each in (*inputs, *op.outputs)):
        return Step(op, op.type, inputs, [{} for _ in inputs], run)
    operands = _operands(op, known, inputs)
    return Step(op, op.type, inputs, axes.carried(operands), run, operands)
