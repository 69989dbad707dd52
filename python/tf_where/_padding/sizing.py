"""Deals a batch's sequences into as few rows as hold them, and rounds that number up.

This runs in Python, before each call of a step. XLA compiles once for each number of rows.
"""

import bisect
import collections
import math
import operator
import threading

import numpy as np
import numpy.typing as npt

Integers = npt.NDArray[np.int32]

# A compilation takes as long as hundreds of steps. So batches of one shape get this many sizes,
# the whole one among them, and earn another each time that this many more have come.
_FIRST_SIZES, _STEPS_FOR_A_SIZE = 3, 1000
# A size that saves less than this factor on another is not worth its compilation.
_LEAST_GAIN = 1.15
# A size is kept for emptier batches too, until it is this much more than they need.
_MOST_WASTE = 1.5


def best_fit(counts: Integers, lengths: Integers) -> Integers:
    """The row of each sequence. The longest goes first, into the fullest row that has room.

    Args:
        counts: `[sides, batch]`, such as the tokens of an encoder and those of its decoder.
        lengths: `[sides]`, the room in a row.

    Example:
        >>> best_fit(np.array([[1, 4, 3, 2, 2]]), np.array([4])).tolist()
        [1, 0, 1, 2, 2]
    """
    order = np.argsort(-counts.sum(1) / np.maximum(lengths, 1), kind="stable")
    needs, empty = list(map(tuple, counts[order].T.tolist())), tuple(lengths[order].tolist())
    rooms: list[tuple[tuple[int, ...], int]] = []
    rows = np.zeros(len(needs), np.int32)
    for sequence in sorted(range(len(needs)), key=needs.__getitem__, reverse=True):
        need = needs[sequence]
        place = bisect.bisect_left(rooms, (need,))
        while place < len(rooms) and any(map(operator.lt, rooms[place][0], need)):
            place += 1
        room, row = rooms.pop(place) if place < len(rooms) else (empty, len(rooms))
        bisect.insort(rooms, (tuple(map(operator.sub, room, need)), row))
        rows[sequence] = row
    return rows


def _usual_rows(counts: Integers, lengths: Integers) -> int:
    """Enough for most batches of such sequences: the mean, and one standard deviation."""
    shares = counts / np.maximum(lengths, 1)[:, None]
    return round(float(np.max(shares.sum(1) + math.sqrt(shares.shape[1]) * shares.std(1))))


class Sizer:
    """Chooses the numbers of rows for one traced function, which may have several batches."""

    def __init__(self) -> None:
        self._sizes: dict[object, list[Integers]] = collections.defaultdict(list)
        self._steps: collections.Counter[object] = collections.Counter()
        self._lock = threading.Lock()

    def __call__(self, *tables: Integers) -> list[Integers]:
        """For each table, the rows of its sequences and then one zero for each row.

        A table has a line for each side: the counts of the sequences, and then the row's length.
        """
        batches = [(each[:, :-1], each[:, -1]) for each in tables]
        if not all(counts.size for counts, _ in batches):
            return [np.zeros(0, np.int32) for _ in tables]
        rows = [best_fit(*each) for each in batches]
        whole, needed = np.array([(len(each), each.max() + 1) for each in rows]).T
        usual = np.maximum(needed, [_usual_rows(*each) for each in batches])
        shape = *whole.tolist(), *(n for _, lengths in batches for n in lengths.tolist())
        with self._lock:
            size = self._choose(shape, needed, usual, whole)
        return [np.concatenate([a, np.zeros(n, np.int32)]) for a, n in zip(rows, size, strict=True)]

    def _choose(
        self, shape: object, needed: Integers, usual: Integers, whole: Integers
    ) -> Integers:
        sizes = self._sizes[shape]
        self._steps[shape] += 1
        best = min((each for each in sizes if all(each >= needed)), key=sum, default=None)
        if best is not None and sum(best) <= _MOST_WASTE * sum(usual):
            return best
        has_room = len(sizes) + 1 < _FIRST_SIZES + self._steps[shape] // _STEPS_FOR_A_SIZE
        for outgrown in [each for each in sizes if sum(each) <= sum(usual)]:
            usual = np.maximum(usual, np.ceil(outgrown * _LEAST_GAIN).astype(np.int32))
        if has_room and sum(usual) * _LEAST_GAIN <= sum(whole):
            sizes.append(np.minimum(usual, whole))
            return sizes[-1]
        return whole if best is None else best
