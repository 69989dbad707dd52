"""How the stock forms check their shapes, and leave out the rows that are not selected."""

import tensorflow as tf

from tf_where._core import _checks, _shapes, _tf_private
from tf_where._core._types import Size
from tf_where._masks.segments import coordinates
from tf_where._truth.stock import plain_bools


def checked(
    function: str, argument: str, tensor: tf.Tensor, sides: dict[str, Size | None]
) -> tf.Tensor:
    """A weight, after a check that it has these sides, by their names. None is any size."""
    message = f"{function}: {argument} does not fit inputs. Pass it as [{', '.join(sides)}]."
    message += " Its shape is"
    has_rank = _shapes.are_equal(_shapes.rank_of(tensor), len(sides))
    tensor = _checks.ensure(has_rank, message, tensor, _shapes.shape_of(tensor))
    sizes = [_shapes.dim(tensor, axis) for axis in range(len(sides))]
    wanted = [
        own if side is None else side for own, side in zip(sizes, sides.values(), strict=True)
    ]
    for own, side in zip(sizes, wanted, strict=True):
        if own is not side:
            fits = _shapes.are_equal(own, side)
            tensor = _checks.ensure(fits, message, tensor, _shapes.shape_of(tensor))
    if _shapes.is_known([sizes, wanted]) or not _tf_private.is_tracing_for_xla():
        return tensor
    # XLA finds a wrong size while it compiles, and shows only the name of the op. In a plain
    # graph, this reshape would let the optimizer take the check above for true.
    return _shapes.reshape(tensor, wanted, f"{argument}_must_fit")


class SelectedRows:
    """The rows of a layer's inputs, as one matrix.

    Attributes:
        depth: The size of a row.
        count: The number of rows, selected or not.
        mask: A column of bools that says which are selected, or None for all.
    """

    def __init__(self, function: str, inputs: tf.Tensor, where: tf.Tensor | None) -> None:
        message = f"{function}: inputs is a scalar. Pass it as [..., depth]."
        self._inputs = _checks.ensure(_shapes.rank_of(inputs) > 0, message, inputs)
        self._sides = _shapes.sides_of(self._inputs)[:-1]
        self._positions: tf.Tensor | None = None
        self.depth = _shapes.dim(self._inputs, -1)
        self.count: Size = (
            inputs.shape[:-1].num_elements()
            if inputs.shape[:-1].is_fully_defined()
            else tf.reduce_prod(tf.convert_to_tensor(self._sides, tf.int64))
        )
        self.mask = None if where is None else self._column_of(function, where)

    def _with(self, last: Size) -> list[Size] | tf.Tensor:
        sides = self._sides
        return [*sides, last] if isinstance(sides, list) else _shapes.join(sides, [last])

    def _column_of(self, function: str, where: tf.Tensor) -> tf.Tensor:
        own, rank = _shapes.rank_of(where), _shapes.rank_of(self._inputs)
        allowed = [_shapes.are_equal(own, each) for each in (0, rank - 1, rank)]
        message = (
            f"{function}: where does not fit inputs. Pass an entry for each row: with the rank of "
            "inputs less one, or with a last dimension of 1. Their ranks are"
        )
        fits = any(allowed) if _shapes.is_known(allowed) else tf.reduce_any(allowed)
        where = _shapes.align_leading(_checks.ensure(fits, message, where, own, rank), rank)
        where = _checks.aligned_to(self._with(1), plain_bools(where), function, "where", "the rows")
        where = tf.broadcast_to(where, _shapes.as_sizes(self._with(1)))
        return _shapes.reshape(where, [self.count, 1])

    def all(self) -> tf.Tensor:
        """Every row. Those that are not selected are zeros."""
        rows = self._inputs
        if rows.shape.rank != 2:
            rows = _shapes.reshape(rows, [self.count, self.depth])
        return self.zeroed(rows)

    def fewest(self, width: Size) -> tf.Tensor:
        """The selected rows alone, if shapes may depend on the data; and otherwise `all`.

        `width` is the size that the rows will have in `restored`.
        """
        is_static = _tf_private.is_tracing_for_xla() or _tf_private.is_tracing_for_vectorized_map()
        if self.mask is None or is_static:
            return self.all()
        chosen = _shapes.reshape(self.mask, [self.count])
        # A scatter refuses to place rows that have no elements.
        if not isinstance(width, int) or width == 0:
            chosen &= width > 0
        self._positions = coordinates(chosen)
        # This reshape is never skipped: it makes the gather's gradient dense.
        table = tf.reshape(self._inputs, _shapes.as_sizes([self.count, self.depth]))
        return tf.gather(table, self._positions[:, 0])

    def column(self, function: str, argument: str, entries: tf.Tensor) -> tf.Tensor:
        """A number for each row, as a column that lines up with the rows from `fewest`."""
        message = (
            f"{function}: {argument} does not fit inputs. Pass it with the shape of inputs, less "
            "the last dimension. Their shapes are"
        )
        shapes = _shapes.shape_of(entries), _shapes.shape_of(self._inputs)
        ranks = _shapes.rank_of(entries) + 1, _shapes.rank_of(self._inputs)
        entries = _checks.ensure(_shapes.are_equal(*ranks), message, entries, *shapes)
        if not entries.shape.is_compatible_with(self._inputs.shape[:-1]):
            entries = _checks.ensure(False, message, entries, *shapes)
        if not _shapes.is_known(shapes):
            fits = tf.reduce_all(tf.equal(_shapes.shape_of(entries), shapes[1][:-1]))
            entries = _checks.ensure(fits, message, entries, *shapes)
        column = _shapes.reshape(entries, [self.count, 1])
        if self._positions is None:
            return self.zeroed(column)
        return tf.gather(column, self._positions[:, 0])

    def zeroed(self, rows: tf.Tensor) -> tf.Tensor:
        """Makes any unselected rows 0, and stops their gradient."""
        if self.mask is None or self._positions is not None:
            return rows
        return tf.where(self.mask, rows, tf.zeros([], rows.dtype))

    def restored(self, rows: tf.Tensor, width: Size, name: str | None = None) -> tf.Tensor:
        """The results for the rows, in the dtype and the leading dimensions of the inputs."""
        return self.placed(tf.cast(rows, self._inputs.dtype), width, name)

    def placed(self, rows: tf.Tensor, width: Size, name: str | None = None) -> tf.Tensor:
        """`restored`, in the dtype that the rows have."""
        rows = self.zeroed(rows)
        if self._positions is not None:
            shape = tf.convert_to_tensor([self.count, width], tf.int64)
            rows = tf.scatter_nd(self._positions, rows, shape)
        if self._inputs.shape.rank == 2:
            result = tf.identity(rows, name)
        else:
            result = _shapes.reshape(rows, self._with(width), name)
        if not tf.executing_eagerly():
            result.set_shape(self._inputs.shape[:-1].concatenate([tf.get_static_value(width)]))
        return result
