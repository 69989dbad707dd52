"""Sets of tokens, as formulas over masks. Two equal formulas share one packing."""

from collections.abc import Iterable
from typing import NamedTuple


class Factor(NamedTuple):
    """The tokens at which a tensor has an element that is not zero.

    Attributes:
        name: The tensor's name. Its first axis is the batch.
        axis: Its axis of tokens.
        is_negated: Whether to look for an element that is zero, instead.
    """

    name: str
    axis: int
    is_negated: bool = False


class Term(NamedTuple):
    """The tokens that are in all of some factors.

    Attributes:
        factors: Those.
        position: If given, only the token with this index, which may count from the end.
        is_whole: Whether the term is every token of each sequence that has such a token.
    """

    factors: frozenset[Factor] = frozenset()
    position: int | None = None
    is_whole: bool = False

    def covers(self, other: "Term") -> bool:
        """Whether it is known to hold each token of `other`."""
        if self == Term():
            return True
        is_wider = self.factors <= other.factors and self.position in (None, other.position)
        return is_wider and self.is_whole >= other.is_whole


# The tokens that are in any of the terms.
Rows = frozenset[Term]
# For some axes of a tensor, the tokens at which it is read. It is read nowhere else. An empty
# demand says nothing, so it reads everything.
Demand = dict[int, Rows]

EVERY_TOKEN = frozenset([Term()])


def union(*parts: Iterable[Term]) -> Rows:
    """Without the terms that others cover."""
    terms = frozenset().union(*parts)
    return frozenset(a for a in terms if not any(b != a and b.covers(a) for b in terms))


def covers(rows: Rows, other: Rows) -> bool:
    """Whether `rows` is known to hold each token of `other`."""
    return all(any(a.covers(b) for a in rows) for b in other)


def within(rows: Rows, factors: frozenset[Factor]) -> Rows:
    """At least those of the tokens that are in all the factors."""
    return union(
        each if each.is_whole else each._replace(factors=each.factors | factors) for each in rows
    )


def sequences(rows: Rows, factor: Factor) -> Rows:
    """At least the sequences in which one of the tokens is in the factor."""
    return union(each._replace(is_whole=True) for each in within(rows, frozenset([factor])))


def either(a: Demand, b: Demand) -> Demand:
    """What two readers read together."""
    return {axis: union(a[axis], b[axis]) for axis in a.keys() & b.keys()}
