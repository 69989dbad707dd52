"""Runs a Keras 3 model on this package's kernels, and leaves out its padding.

Importing it also lets Keras load a functional model that calls the package's functions.
"""

from tf_where.keras import _symbolic  # noqa: F401
from tf_where.keras._fuse import fuse, unfuse
from tf_where.keras._generation.stream import Stream

__all__ = ["Stream", "fuse", "unfuse"]
