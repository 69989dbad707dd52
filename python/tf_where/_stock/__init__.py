"""Each function on stock ops, with the same results as in `_native`."""

from tf_where._stock.select import select, select_grad
from tf_where._stock.truth import is_nonzero

__all__ = ["is_nonzero", "select", "select_grad"]
