"""The checked arguments of one attention, as both of its forms take them."""

from typing import NamedTuple

import tensorflow as tf

FUNCTION = "dot_product_attention"
LAYOUT = (
    "Pass query as [batch, T, heads, depth], and key and value as [batch, S, kv_heads, depth]. "
    "If they are [batch, heads, T, depth], transpose them by [0, 2, 1, 3]."
)
SCORES = "the scores [batch, heads, T, S]"


class Problem(NamedTuple):
    """The inputs and then the attrs of the op `TfWhere>MaskedAttention`, which describes each."""

    query: tf.Tensor
    key: tf.Tensor
    value: tf.Tensor
    scale: tf.Tensor
    seeds: tf.Tensor
    bias: list[tf.Tensor]
    masks: list[tf.Tensor]
    segment_ids: list[tf.Tensor]
    # None or one. The op takes it as one more of its `segment_ids`.
    offsets: list[tf.Tensor]
    left: int
    right: int
    dropout_rate: float
    soft_cap: float
    # If so, `segment_ids` are row splits.
    is_ragged: bool = False

    @property
    def inputs(self) -> tuple[object, ...]:
        return *self[:-7], self.segment_ids + self.offsets

    @property
    def attrs(self) -> tuple[object, ...]:
        return self[-5:]
