"""`topological_sort` and `is_dag`."""

import tensorflow as tf

from tf_where._core import _checks, _lengths, _public, _shapes
from tf_where._core._types import TensorLike
from tf_where._graphs import native
from tf_where._results import Padded
from tf_where._truth.api import to_mask


def _sort(function: str, adjacency: TensorLike, name: str | None) -> Padded:
    edges = to_mask(function, "adjacency", adjacency)
    shape = edges.shape
    if shape.rank is not None and (
        shape.rank < 2 or not shape[-2:-1].is_compatible_with(shape[-1:])
    ):
        _checks.fail(
            f"{function}: adjacency has shape {shape}. Pass square matrices, of shape [..., n, n]."
        )
    result = native.topological_sort.on(tf.bool)(edges, name)
    _lengths.watch_count(result.count)
    return result


@_public.function
def topological_sort(adjacency: TensorLike, name: str | None = None) -> Padded:
    """Orders the nodes of each graph so that every edge points forward. Not differentiable.

    Of the nodes that are ready, it always takes the smallest.

    Args:
        adjacency: Bools or numbers of shape `[..., n, n]`. A nonzero `[i, j]` is an edge from `i`
            to `j`.
        name: A name for the op.

    Returns:
        A `Padded` of the order, of shape `[..., n]`, and of how many nodes it holds. A cycle or a
        self-loop blocks some nodes: the count is then below `n`, and the rest is -1.

    Example:
        >>> order, count = tw.topological_sort([[0, 0, 0], [1, 0, 0], [0, 0, 1]])
        >>> order.numpy().tolist(), int(count)
        ([1, 0, -1], 2)
    """
    return _sort("topological_sort", adjacency, name)


@_public.function
def is_dag(adjacency: TensorLike, name: str | None = None) -> tf.Tensor:
    """`topological_sort(adjacency).count == n`: whether each graph is free of cycles.

    Args:
        adjacency: As in `topological_sort`.
        name: A name for the op.

    Returns:
        Bools with the shape of the batch.

    Example:
        >>> tw.is_dag([[[0, 1], [0, 0]], [[0, 1], [1, 0]]]).numpy().tolist()
        [True, False]
    """
    order, count = _sort("is_dag", adjacency, None)
    return tf.equal(count, _shapes.dim(order, -1), name=name)
