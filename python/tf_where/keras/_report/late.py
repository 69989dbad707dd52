"""A report that is made when it is first read, since its trace is most of the time of `fuse`."""

import concurrent.futures
import dataclasses
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import keras

from tf_where.keras._report.report import Report

_FIELDS = tuple(each.name for each in dataclasses.fields(Report))
# The reports that someone holds and has not read, by their ids.
_unread: weakref.WeakValueDictionary[int, "LateReport"] = weakref.WeakValueDictionary()


class LateReport(Report):
    """The report that `describe()` gives on these layers."""

    def __init__(self, describe: Callable[[], Report], layers: Iterable[keras.Layer]) -> None:
        self._describe, self._layers = describe, set(layers)
        _unread[id(self)] = self

    @staticmethod
    def settle(layers: Iterable[keras.Layer]) -> None:
        """Makes the unread reports on any of these layers, which are about to change."""
        for each in list(_unread.values()):
            if not each._layers.isdisjoint(layers):
                each._make()

    def _make(self) -> None:
        # A new thread is outside any scope that the reader has opened, such as `portable()`.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            made = pool.submit(self._describe).result()
        _unread.pop(id(self), None)
        self.__dict__ = vars(made)

    def __getattr__(self, name: str) -> Any:
        if name in _FIELDS:
            self._make()
        return object.__getattribute__(self, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and dataclasses.astuple(self) == dataclasses.astuple(other)

    def __reduce__(self) -> tuple[type[Report], tuple[Any, ...]]:
        return Report, dataclasses.astuple(self)
