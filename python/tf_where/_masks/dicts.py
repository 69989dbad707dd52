"""Dicts of tensors, nested at will.

`tf.nest` would take `{"a": [1, 2]}` for two scalars. Here a list or tuple of plain numbers or
strings is one tensor, and only one that holds tensors, arrays or dicts is a level of the structure.
"""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_where._core._types import Nest

_SCALARS = (bool, int, float, complex, str, bytes, np.generic)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, _SCALARS)


def _keys(value: Nest) -> list[Any]:
    return list(value if isinstance(value, Mapping) else range(len(value)))


def _rebuilt(level: Nest, items: dict[Any, Nest]) -> Nest:
    if isinstance(level, Mapping):
        return collections.OrderedDict(items) if type(level) is collections.OrderedDict else items
    if hasattr(level, "_fields"):
        return type(level)(*items.values())
    return (tuple if isinstance(level, tuple) else list)(items.values())


def map_leaves(
    function: str,
    visit: Callable[[Any, Any], Any],
    leading: tuple[str, Mapping[Any, Nest]],
    following: tuple[str, Nest],
) -> Nest:
    """A dict like the `leading` one, with `visit(leaf, companion)` in place of each leaf.

    Both arguments are a name and a value. The companions come from `following`, which has the same
    structure, but may have one value for the whole of any level.
    """
    visited = 0

    def visit_leaf(path: str, leaf: Any, companion: Any) -> Any:
        nonlocal visited
        visited += 1
        try:
            return visit(leaf, companion)
        except (TypeError, OverflowError, ValueError, tf.errors.InvalidArgumentError) as error:
            # The checks further down know nothing of the dict, so their messages lack the key.
            message = f"{getattr(error, 'message', error)} This is about {leading[0]}{path}."
            if isinstance(error, tf.errors.InvalidArgumentError):
                raise tf.errors.InvalidArgumentError(None, None, message) from None
            kind = next(k for k in (TypeError, OverflowError, ValueError) if isinstance(error, k))
            raise kind(message) from None

    def walk(path: str, level: Nest, other: Nest) -> Nest:
        is_dict = isinstance(level, Mapping)
        if not is_dict and (not isinstance(level, list | tuple) or _is_plain(level)):
            return visit_leaf(path, level, other)
        keys = _keys(level)
        is_shared = not isinstance(other, Mapping if is_dict else (Mapping, list, tuple))
        if not is_shared and set(_keys(other)) != set(keys):
            raise ValueError(
                f"{function}: {following[0]}{path} has the keys {_keys(other)}, but "
                f"{leading[0]}{path} has {keys}. Pass the same structure, or one value for all."
            )
        items = {
            key: walk(f"{path}[{key!r}]", level[key], other if is_shared else other[key])
            for key in keys
        }
        return _rebuilt(level, items)

    result = walk("", leading[1], following[1])
    if not visited:
        raise ValueError(f"{function}: {leading[0]} is a dict with no tensor in it. Pass one.")
    return result
