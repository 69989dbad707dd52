"""Sorts the rows of one matrix of keys, with as few stock sorts as their values allow.

Columns of small integers are packed into words of 63 bits, and one sort takes a whole word. Rows
that are distinct usually differ early, so the sort looks at the first word, and at more only while
there are ties.
"""

import tensorflow as tf

from tf_where._unique import keys

# A word is never negative, so it has one bit less than an int64.
_WORD_BITS = 63
# How many times as many words the next attempt takes. The failed ones then add a third at most.
_GROWTH = 4
# Any odd number with bits in all places mixes the words of a row into a digest.
_MIXER = 0x2545F4914F6CDD1D


class _Words:
    """The rows as int64 words, which compare in the order of the rows.

    Attributes:
        count: The number of words in a row.
    """

    def __init__(self, matrix: tf.Tensor) -> None:
        self._matrix, self._width = matrix, tf.shape(matrix, tf.int32)[1]
        low, high = (tf.cast(fold(matrix), tf.int64) for fold in (tf.reduce_min, tf.reduce_max))
        is_small = (tf.int32.min <= low) & (low <= high) & (high <= tf.int32.max)
        self._low, high = (each * tf.cast(is_small, tf.int64) for each in (low, high))
        powers = tf.constant([2**i for i in range(1, 32)], tf.int64)
        needed = 1 + tf.reduce_sum(tf.cast(high - self._low >= powers, tf.int32))
        bits = tf.where(is_small, needed, _WORD_BITS)
        self._columns_per_word = _WORD_BITS // bits
        self.count = (self._width + self._columns_per_word - 1) // self._columns_per_word
        # No shape may depend on the data, for XLA. So a word reads the most columns that it could
        # hold, and gives those that belong to the next word a weight of zero.
        self._offsets = tf.range(min(matrix.shape[1] or _WORD_BITS, _WORD_BITS))
        shifts = tf.cast((self._columns_per_word - 1 - self._offsets) * bits, tf.int64)
        self._weights = tf.bitwise.left_shift(tf.cast(shifts >= 0, tf.int64), tf.maximum(shifts, 0))

    def at(self, index: tf.Tensor) -> tf.Tensor:
        """One word of each row. The last word is filled up with repeats of the last column."""
        columns = tf.minimum(index * self._columns_per_word + self._offsets, self._width - 1)
        block = tf.cast(tf.gather(self._matrix, columns, axis=1), tf.int64)
        return tf.reduce_sum((block - self._low) * self._weights, 1)


def _loop_shapes(*ranks: int) -> list[tf.TensorShape]:
    return [tf.TensorShape([None] * rank) for rank in ranks]


def _by_first_words(
    words: _Words, count: tf.Tensor, positions: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The order by the first `count` words, and whether two rows may be tied in it."""

    def step(left: tf.Tensor, order: tf.Tensor, digests: tf.Tensor) -> list[tf.Tensor]:
        word = words.at(left - 1)
        order = tf.gather(order, keys.argsort(tf.gather(word, order)))
        return [left - 1, order, tf.bitwise.bitwise_xor(digests * _MIXER, word)]

    start = [count, positions, tf.cast(positions, tf.int64) * 0]
    _, order, digests = tf.while_loop(lambda left, *_: left > 0, step, start, _loop_shapes(0, 1, 1))
    # Tied rows are neighbours with one digest. A chance match only costs another attempt.
    digests = tf.gather(digests, order)
    is_tied = tf.equal(digests, tf.gather(digests, tf.maximum(positions - 1, 0))) & (positions > 0)
    return order, tf.reduce_any(is_tied)


def of(matrix: tf.Tensor) -> tf.Tensor:
    """The stable order of the rows, as int32."""
    if matrix.shape[1] == 1:
        return keys.argsort(tf.squeeze(matrix, 1))
    positions = tf.range(tf.shape(matrix, tf.int32)[0])
    if matrix.shape[1] == 0:
        return positions
    words = _Words(matrix)

    def attempt(done: tf.Tensor, *_: tf.Tensor) -> list[tf.Tensor]:
        count = tf.minimum(tf.maximum(done * _GROWTH, 1), words.count)
        return [count, *_by_first_words(words, count, positions)]

    def is_open(done: tf.Tensor, _order: tf.Tensor, has_ties: tf.Tensor) -> tf.Tensor:
        return has_ties & (done < words.count)

    start = [tf.constant(0), positions, tf.constant(True)]
    return tf.while_loop(is_open, attempt, start, _loop_shapes(0, 1, 0))[1]
