"""Names for the kinds of value that pass through the package."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

# What users pass: a tensor, a variable, a ragged tensor, an array, a list or a scalar.
TensorLike: TypeAlias = tf.Tensor | npt.ArrayLike
# An int if it is known while tracing, else a scalar tensor: int64 for a size, int32 for a rank.
Size: TypeAlias = int | tf.Tensor
Rank: TypeAlias = int | tf.Tensor
# What users pass as the axes of a reduction, and that converted: None for all, or an int64 vector.
AxesLike: TypeAlias = int | Sequence[int] | np.ndarray | tf.Tensor | None
Axes: TypeAlias = tuple[int, ...] | tf.Tensor | None
# An int64 vector: an array if all of it is known while tracing, else a tensor.
Shape: TypeAlias = np.ndarray | tf.Tensor
Sizes: TypeAlias = Shape | Sequence[Size]
# A tensor, or lists, tuples and dicts of them.
Nest: TypeAlias = Any
# Takes some rows, and returns as many.
RowsFunction: TypeAlias = Callable[[Nest], Nest]
# One for each input of an op.
Gradients: TypeAlias = list[tf.Tensor | None]
