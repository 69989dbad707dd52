"""Each function on the native ops. `_stock` has the same functions on stock ops."""

import tensorflow as tf

from tf_where import _dtypes
from tf_where._native.masks import argwhere, boolean_mask, boolean_unmask, nonzero
from tf_where._native.order import topological_sort, unique_rows
from tf_where._native.select import is_nonzero, select, select_grad

# What the kernels take.
DTYPES = _dtypes.NUMBER | {tf.string}

__all__ = [
    "DTYPES",
    "argwhere",
    "boolean_mask",
    "boolean_unmask",
    "is_nonzero",
    "nonzero",
    "select",
    "select_grad",
    "topological_sort",
    "unique_rows",
]
