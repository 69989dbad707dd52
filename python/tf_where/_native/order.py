"""unique and graph order on the native ops."""

from typing import Any

import tensorflow as tf

from tf_where._library import ops
from tf_where._native.masks import padding_arguments
from tf_where._results import Padded


def unique_rows(rows: tf.Tensor, size: Any, is_sorted: bool, equal_nan: bool) -> list[tf.Tensor]:
    """For matrices of `[..., rows, columns]`: the fields of a `Unique`, with `values` last."""
    attrs = {"sorted": is_sorted, "equal_nan": equal_nan}
    return list(ops.tf_where_unique_rows(rows, **attrs, **padding_arguments(size)))


def topological_sort(adjacency: tf.Tensor, name: str | None = None) -> Padded:
    """The order and its length."""
    return Padded(*ops.tf_where_topological_sort(adjacency, name=name))
