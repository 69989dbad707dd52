"""Tells a traced step into which rows to pack, so that a compiled one has static shapes.

The rows arrive as one vector: the row of each sequence, and then an entry for each row. So their
number is a shape, for which XLA compiles anew and Python does not trace. An empty vector means a
row for each sequence. That is what any call gets which this module does not see.
"""

import warnings
from collections.abc import Callable

import tensorflow as tf

from tf_where._core import _op_types, _subgraphs, _tf_private
from tf_where._core._op_types import named
from tf_where._padding.sizing import Sizer

# XLA and TensorFlow get the same floats from these, so both find the same masks.
_EXACT = _op_types.SHAPE_QUERIES | named("""
    Abs Add AddV2 Bitcast BroadcastTo Cast ConcatV2 Const EnsureShape Equal ExpandDims Fill GatherV2
    Greater GreaterEqual Identity IsFinite IsNan Less LessEqual MatrixBandPart Max Maximum Min
    Minimum Mul Neg NotEqual OnesLike Pack Pad PadV2 Range Reshape Select SelectV2 Sign Slice
    Split Squeeze StopGradient StridedSlice Sub TfWhere>IsNonzero TfWhere>SelectV2 Tile Transpose
    Unpack ZerosLike
""")


def _ask(sizer: Sizer, tables: list[tf.Tensor]) -> list[tf.Tensor]:
    with tf.device("CPU:0"):
        found = tf.numpy_function(sizer, tables, [tf.int32] * len(tables), stateful=False)
    return [tf.ensure_shape(each, [None]) for each in tf.nest.flatten(found)]


def in_the_graph(table: tf.Tensor) -> tf.Tensor:
    """The rows for a `Sizer`'s table, in a graph that is never compiled or saved."""
    return _ask(Sizer(), [table])[0]


def _obstacle(op: tf.Operation) -> str | None:
    """Why an op cannot run ahead of its function, with the same result."""
    calls = _subgraphs.calls_a_function(op)
    if op.op_def.is_stateful or calls or any(x.dtype == tf.resource for x in op.inputs):
        return f"{op.name}, a {op.type}, which cannot run twice"
    has_floats = any(each.dtype.is_floating for each in (*op.inputs, *op.outputs))
    return (
        f"{op.name}, a {op.type}, which XLA may round"
        if has_floats and op.type not in _EXACT
        else None
    )


def can_run_ahead(tensor: tf.Tensor) -> bool:
    """Whether a tensor of a compiled function can be computed before the call."""
    return not any(
        _obstacle(op) for op in _subgraphs.in_order([tensor]) if op.type != "Placeholder"
    )


class Feeds:
    """The vectors of rows that one compiled function takes, beside its own arguments."""

    def __init__(self, graph: tf.Graph) -> None:
        self._graph, self._sizer = graph, Sizer()
        self._tables: list[tf.Tensor] = []
        self._inputs: list[tf.Tensor] = []

    def add(self, table: tf.Tensor) -> tf.Tensor:
        """The rows for a `Sizer`'s table, which is computed ahead of each call."""
        with tf.init_scope():
            default = tf.zeros([0], tf.int32)
        self._tables.append(table)
        self._inputs.append(_tf_private.capture_as(default, tf.TensorSpec([None], tf.int32)))
        return self._inputs[-1]

    def ahead(self, may_ask: Callable[[], bool]) -> _tf_private.Feed | None:
        """What fills in the rows of a call. It is for the graph as it is now.

        `may_ask()` says whether the caller may run Python, each time it runs.
        """
        if not self._tables:
            return None
        places = {each.name: index for index, each in enumerate(self._graph.inputs)}
        ops = [op for op in _subgraphs.in_order(self._tables) if op.outputs[0].name not in places]
        if obstacle := next(filter(None, map(_obstacle, ops)), None):
            warnings.warn(
                "tf_where: this compiled function computes its padding, since a mask or a weight "
                f"comes from {obstacle}. Make those in the input pipeline.",
                RuntimeWarning,
                stacklevel=2,
            )
            return None
        sources = {op: [each.name for each in op.inputs] for op in ops}
        read = sorted(places.keys() & {name for names in sources.values() for name in names})

        def rows(*arguments: tf.Tensor) -> list[tf.Tensor]:
            values = dict(zip(read, arguments, strict=True))
            with tf.device("CPU:0"):
                for op, names in sources.items():
                    copies = _tf_private.copy_op(op, [values[each] for each in names])
                    values |= {x.name: y for x, y in zip(op.outputs, copies, strict=True)}
            return _ask(self._sizer, [values[each.name] for each in self._tables])

        specs = [tf.TensorSpec.from_tensor(self._graph.inputs[places[each]]) for each in read]
        with tf.init_scope():
            function = tf.function(rows, autograph=False).get_concrete_function(*specs)

        def feed(arguments: list[tf.Tensor]) -> list[tf.Tensor]:
            if not may_ask():
                return arguments
            # Inside one call, a graph cannot take another.
            run = function if tf.executing_eagerly() else rows
            found = run(*(tf.stop_gradient(arguments[places[each]]) for each in read))
            new = {places[x.name]: y for x, y in zip(self._inputs, found, strict=True)}
            return [new.get(index, each) for index, each in enumerate(arguments)]

        return feed
