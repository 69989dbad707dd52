"""Checks of the rivals' outputs. `wanted` is a value, or the name of the rival that has it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks.common.timing import Check


def _each(wanted: Any, agree: Callable[[np.ndarray, np.ndarray], Any]) -> Check:
    def check(outputs: Mapping[str, Any]) -> None:
        reference = outputs[wanted] if isinstance(wanted, str) else wanted
        for name, output in outputs.items():
            parts = (each if isinstance(each, list) else [each] for each in (output, reference))
            for got, want in zip(*parts, strict=True):
                if got.shape != np.shape(want) or not agree(got, want):
                    raise AssertionError(f"{name} gives\n{got!r}\nin place of\n{want!r}")

    return check


def equal(wanted: Any) -> Check:
    """The same values."""
    return _each(wanted, np.array_equal)


def identical(wanted: Any) -> Check:
    """The same values, of the same dtype."""
    return _each(wanted, lambda got, want: got.dtype == want.dtype and np.array_equal(got, want))


def close(wanted: Any, relative: float, absolute: float = 0) -> Check:
    """Each element lies within the tolerances."""
    return _each(wanted, lambda got, want: np.allclose(got, want, relative, absolute))


def near(wanted: Any, tolerance: float) -> Check:
    """The norm of each array's error is at most `tolerance` times the norm of that array."""

    def agree(got: np.ndarray, want: np.ndarray) -> Any:
        got, want = (np.asarray(each, np.float32) for each in (got, want))
        return np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)

    return _each(wanted, agree)
