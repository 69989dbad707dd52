"""Each function on stock ops, with the same results as in `_native`."""

from tf_where._stock.graphs import topological_sort
from tf_where._stock.masks import argwhere, boolean_mask, boolean_unmask, nonzero
from tf_where._stock.select import select, select_grad
from tf_where._stock.truth import is_nonzero
from tf_where._stock.unique import unique_rows

__all__ = [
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
