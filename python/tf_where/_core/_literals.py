"""Python and NumPy values: what kind they are, and how they convert to a dtype."""

import enum
import functools
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

from tf_where._core import _dtypes, _tf_private

_PYTHON_SCALARS = (bool, int, float, complex, str, bytes)
_NUMPY = (np.ndarray, np.generic)


class UnevenRowsError(ValueError):
    """Nested lists are no dense tensor."""


class LiteralKind(enum.IntEnum):
    """A number converts to the dtypes of its own kind and of later ones."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3
    STRING = 4
    OTHER = 5


_DEFAULT_DTYPES = {
    LiteralKind.BOOL: tf.bool,
    LiteralKind.INTEGER: tf.int32,
    LiteralKind.FLOAT: tf.float32,
    LiteralKind.COMPLEX: tf.complex128,
    LiteralKind.STRING: tf.string,
}
_PYTHON_KINDS = {
    bool: LiteralKind.BOOL,
    int: LiteralKind.INTEGER,
    float: LiteralKind.FLOAT,
    complex: LiteralKind.COMPLEX,
    str: LiteralKind.STRING,
    bytes: LiteralKind.STRING,
}


@functools.cache
def kind_of_dtype(dtype: tf.DType) -> LiteralKind:
    if dtype.is_integer or dtype.is_quantized:
        return LiteralKind.INTEGER
    if dtype.is_floating or dtype in _dtypes.FLOAT8:
        return LiteralKind.FLOAT
    if dtype.is_complex:
        return LiteralKind.COMPLEX
    return {tf.bool: LiteralKind.BOOL, tf.string: LiteralKind.STRING}.get(dtype, LiteralKind.OTHER)


@functools.cache
def _storage(dtype: tf.DType) -> np.dtype[Any]:
    """The plain NumPy dtype of the values. A quantized dtype's own is a record of one field."""
    own: np.dtype[Any] = np.dtype(dtype.as_numpy_dtype)
    return own[0] if own.names else own


@functools.cache
def _integer_range(dtype: tf.DType) -> tuple[int, int]:
    if dtype == tf.bool:
        return 0, 1
    if kind_of_dtype(dtype) == LiteralKind.INTEGER:
        limits = ml_dtypes.iinfo(_storage(dtype))
        return int(limits.min), int(limits.max)
    # Before ml_dtypes 0.7, `int` of a bfloat16 wraps around at 2**63.
    largest = int(float(ml_dtypes.finfo(_storage(dtype.real_dtype)).max))
    return -largest, largest


class Literal:
    """A Python or NumPy value that is not yet a tensor."""

    def __init__(self, value: Any, kind: LiteralKind, dtype: tf.DType | None = None) -> None:
        self.value = value  # A Python scalar or an array.
        self.kind = kind
        self.dtype = dtype  # None for Python values, which adapt to the other operand.

    def is_empty(self) -> bool:
        return isinstance(self.value, np.ndarray) and self.value.size == 0

    def outside(self, dtype: tf.DType) -> int | None:
        """An integer of this value that `dtype` cannot hold, if there is one."""
        if self.kind != LiteralKind.INTEGER or self.is_empty():
            return None
        low, high = _integer_range(dtype)
        value = self.value
        ends = (value.min(), value.max()) if isinstance(value, np.ndarray) else (value,)
        return next((int(end) for end in ends if not low <= int(end) <= high), None)

    def to_array(self, dtype: tf.DType, function: str, argument: str) -> np.ndarray:
        """The value in `dtype`. An array, because TensorFlow's cache of scalars loses -0.0."""
        kind = kind_of_dtype(dtype)
        fits = self.kind == kind or self.kind <= max(kind, LiteralKind.INTEGER) < LiteralKind.STRING
        if not fits and not self.is_empty():
            raise TypeError(
                f"{function}: {argument} is the {self.kind.name.lower()} value {self.value!r:.60}, "
                f"which does not convert to the result's dtype {dtype.name}. Pass a value of that "
                "dtype, or tf.cast the other argument."
            )
        if kind == LiteralKind.STRING:
            return np.asarray(self.value, object)
        if (bad := self.outside(dtype)) is not None:
            raise OverflowError(
                f"{function}: {argument} holds {bad}, which the result's dtype {dtype.name} cannot "
                "hold. Use a smaller value, or tf.cast the other argument to a wider dtype."
            )
        value = self.value
        if (
            self.dtype is None and kind == LiteralKind.FLOAT
        ):  # ml_dtypes takes no large Python ints.
            value = np.asarray(value, np.float64)
        with np.errstate(over="ignore"):  # As in tf.where, -1e9 is -inf in float16.
            array = np.asarray(value).astype(_storage(dtype), copy=False)
        return array.view(dtype.as_numpy_dtype) if dtype.is_quantized else array


def _from_numpy(array: np.ndarray, function: str, argument: str) -> Any:
    if array.dtype == object:
        return _from_sequence(array, function, argument)
    if array.dtype.kind in "SU":
        return Literal(array, LiteralKind.STRING, tf.string)
    if array.dtype.kind == "T":  # StringDType, which may hold a marker for a missing string.
        strings = array.astype(object)
        if _leaf_types(strings) - {str}:
            raise TypeError(f"{function}: {argument} has missing strings. Replace them first.")
        return Literal(strings, LiteralKind.STRING, tf.string)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    try:
        dtype = tf.as_dtype(array.dtype)
    except TypeError:
        raise TypeError(
            f"{function}: {argument} has the NumPy dtype {array.dtype}, which TensorFlow lacks. "
            "Convert it with astype."
        ) from None
    return Literal(array.view(_storage(dtype)), kind_of_dtype(dtype), dtype)


def _leaf_types(value: Any) -> set[type]:
    """The types in nested lists. Each row takes one pass in C."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()
    if not isinstance(value, list | tuple | range):
        return {type(value)}
    types = set(map(type, value))
    if all(issubclass(t, (*_PYTHON_SCALARS, np.generic)) for t in types):
        return types
    return set().union(*map(_leaf_types, value))


def _stacked_shape(value: Any, function: str, argument: str) -> tf.TensorShape:
    """The shape of nested lists that hold tensors. Fails if their static shapes do not stack."""
    if isinstance(value, _PYTHON_SCALARS):
        return tf.TensorShape([])
    if not isinstance(value, list | tuple):
        is_dense = isinstance(value, (tf.Tensor, tf.Variable, *_NUMPY))
        return tf.TensorShape(value.shape if is_dense else None)
    row = tf.TensorShape(None if value else [])
    for each in value:
        own = _stacked_shape(each, function, argument)
        if not own.is_compatible_with(row):
            raise ValueError(
                f"{function}: {argument} is a list of tensors of the shapes {row} and {own}, which "
                "do not stack. Give them one shape, or use tf.ragged.stack."
            )
        row = row.merge_with(own)
    return tf.TensorShape([len(value)]).concatenate(row)


def _from_sequence(value: Any, function: str, argument: str) -> Any:
    types = _leaf_types(value)
    if not all(issubclass(t, _PYTHON_SCALARS + _NUMPY) for t in types):
        _stacked_shape(value, function, argument)
        return _from_object(value, function, argument)  # It may hold tensors.
    texts = [issubclass(t, str | bytes) for t in types]
    if any(texts) and not all(texts):
        raise TypeError(f"{function}: {argument} mixes strings and numbers. Use one kind.")
    is_typed = any(issubclass(t, _NUMPY) for t in types) and not any(texts)
    items = value.tolist() if isinstance(value, np.ndarray) else value
    try:
        array = np.array(items)
    except ValueError:
        raise UnevenRowsError(
            f"{function}: the rows of {argument} differ in length. Pad them, or use "
            "tf.ragged.constant."
        ) from None
    if is_typed and array.dtype != object:
        return _from_numpy(array, function, argument)
    if is_typed:
        return _from_object(value, function, argument)
    # As in `tf.constant`, an empty list holds floats, and an empty array of objects strings.
    if_empty = LiteralKind.STRING if isinstance(value, np.ndarray) else LiteralKind.FLOAT
    kind = max((_PYTHON_KINDS[_base_of(t)] for t in types), default=if_empty)
    # NumPy drops trailing NULs from strings, and makes floats of some large integers.
    if kind == LiteralKind.STRING or (kind == LiteralKind.INTEGER and array.dtype.kind == "f"):
        array = np.array(items, object)
    return Literal(array.reshape(getattr(value, "shape", array.shape)), kind)


def _base_of(scalar_type: type) -> type:
    return next(base for base in _PYTHON_SCALARS if issubclass(scalar_type, base))


def _from_object(value: Any, function: str, argument: str) -> Any:
    try:
        return _tf_private.to_tensor_or_ragged(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{function}: {argument} is {value!r:.60}, which does not convert to a tensor. Pass a "
            f"tensor, a NumPy array, a number or a list. ({error})"
        ) from None


def classify(value: Any, function: str, argument: str) -> Any:
    """Returns a tensor, a ragged tensor or a `Literal`."""
    if type(value) is _tf_private.EagerTensor:
        return value
    if isinstance(value, _NUMPY):  # First, because np.float64 is also a float.
        return _from_numpy(np.asarray(value), function, argument)
    if isinstance(value, _PYTHON_SCALARS):
        return Literal(value, _PYTHON_KINDS[_base_of(type(value))])
    if isinstance(value, list | tuple | range):
        return _from_sequence(value, function, argument)
    return _from_object(value, function, argument)


def _promoted(dtypes: set[tf.DType]) -> tf.DType:
    """`np.result_type` as of ml_dtypes 0.7. Older ones lack most rules for bfloat16 and float8."""
    narrow = dtypes & (_dtypes.FLOAT8 | {tf.bfloat16})
    if narrow and all(each.size == 1 for each in dtypes - narrow):
        if tf.bfloat16 in narrow:
            return tf.bfloat16
        if len(narrow) == 1:
            return narrow.pop()
    widened = (tf.float32 if each in narrow else each for each in dtypes)
    return tf.as_dtype(np.result_type(*map(_storage, widened)))


def common_dtype(*literals: Literal) -> tf.DType:
    """The dtype for values of which none is a tensor."""
    typed = [each.dtype for each in literals if each.dtype is not None]
    # As in NumPy, a Python float or complex number widens arrays that cannot hold it.
    kinds = [each.kind for each in literals if each.dtype is None and not each.is_empty()]
    needed = max(kinds, default=LiteralKind.BOOL)
    if typed and max(LiteralKind.INTEGER, *map(kind_of_dtype, typed)) < needed < LiteralKind.STRING:
        is_single = any(d.is_floating for d in typed) and tf.float64 not in typed
        of_complex = tf.complex64 if is_single else tf.complex128
        typed.append(tf.float64 if needed == LiteralKind.FLOAT else of_complex)
    if len(set(typed)) > 1 and tf.string not in typed:
        return _promoted(set(typed))
    if typed:
        return typed[0]
    kind = max(each.kind for each in [x for x in literals if not x.is_empty()] or literals)
    if kind == LiteralKind.INTEGER and any(each.outside(tf.int32) for each in literals):
        return tf.int64
    return _DEFAULT_DTYPES[kind]
