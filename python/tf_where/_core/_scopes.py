"""A value that holds for a block, in one thread."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Scope(threading.local, Generic[_T]):
    """Its `value` is that of the innermost block, or None."""

    value: _T | None = None

    @contextlib.contextmanager
    def of(self, value: _T) -> Iterator[None]:
        """Opens a block."""
        before, self.value = self.value, value
        try:
            yield
        finally:
            self.value = before
