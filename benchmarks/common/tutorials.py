"""Three models as tutorials write them. The tests train them too."""

from typing import Any

import keras
from keras import layers, ops


class TokenAndPosition(layers.Layer):
    """The sum of two embeddings."""

    def __init__(self, words: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens = layers.Embedding(words, width)
        self.positions = layers.Embedding(length, width)

    def call(self, ids: Any) -> Any:
        return self.tokens(ids) + self.positions(ops.arange(0, ops.shape(ids)[-1], 1))


class TransformerBlock(layers.Layer):
    """Self-attention and a feed-forward network, each before a norm."""

    def __init__(self, width: int, heads: int, wide: int, is_causal: bool = False) -> None:
        super().__init__()
        self.attention = layers.MultiHeadAttention(heads, width // heads)
        self.feed = keras.Sequential([layers.Dense(wide, "relu"), layers.Dense(width)])
        self.norms = [layers.LayerNormalization(epsilon=1e-6) for _ in range(2)]
        self.dropouts = [layers.Dropout(0.1) for _ in range(2)]
        self.is_causal = is_causal

    def call(self, x: Any, valid: Any, training: bool | None = None) -> Any:
        mask = valid[:, None, :]
        y = self.attention(x, x, attention_mask=mask, use_causal_mask=self.is_causal)
        x = self.norms[0](x + self.dropouts[0](y, training=training))
        return self.norms[1](x + self.dropouts[1](self.feed(x), training=training))


class DecoderBlock(layers.Layer):
    """It builds its causal mask by hand."""

    def __init__(self, width: int, heads: int, wide: int) -> None:
        super().__init__()
        self.own, self.other = (layers.MultiHeadAttention(heads, width // heads) for _ in range(2))
        self.feed = keras.Sequential([layers.Dense(wide, "relu"), layers.Dense(width)])
        self.norms = [layers.LayerNormalization() for _ in range(3)]

    def call(self, x: Any, source: Any, valid: Any, source_valid: Any) -> Any:
        places = ops.arange(ops.shape(x)[1])
        causal = ops.cast(places[:, None] >= places, "int32")[None]
        causal = ops.tile(causal, [ops.shape(x)[0], 1, 1])
        mask = ops.minimum(ops.cast(valid[:, None, :], "int32"), causal)
        x = self.norms[0](x + self.own(x, x, attention_mask=mask))
        x = self.norms[1](x + self.other(x, source, attention_mask=source_valid[:, None, :]))
        return self.norms[2](x + self.feed(x))


def classifier(words: int, length: int, width: int, heads: int, wide: int) -> keras.Model:
    """Tells two classes from the mean of the tokens."""
    ids = keras.Input([length], dtype="int32")
    x = TransformerBlock(width, heads, wide)(TokenAndPosition(words, length, width)(ids), ids > 0)
    x = layers.Dropout(0.1)(layers.GlobalAveragePooling1D()(x, mask=ids > 0))
    return keras.Model(ids, layers.Dense(2, "softmax")(layers.Dense(20, "relu")(x)))


def translator(words: int, length: int, width: int, heads: int, wide: int) -> keras.Model:
    """Gives the probabilities of each next word of a translation."""
    source, target = (keras.Input([None], dtype="int32") for _ in range(2))
    x, y = (TokenAndPosition(words, length, width)(each) for each in (source, target))
    x = TransformerBlock(width, heads, wide)(x, source > 0)
    y = DecoderBlock(width, heads, wide)(y, x, target > 0, source > 0)
    return keras.Model([source, target], layers.Dense(words, "softmax")(layers.Dropout(0.5)(y)))


class Recommender(keras.Model):
    """Scores each next item of a history that is padded at the left."""

    def __init__(self, words: int, length: int, width: int, heads: int, wide: int) -> None:
        super().__init__()
        self.embedding = TokenAndPosition(words, length, width)
        self.blocks = [TransformerBlock(width, heads, wide, is_causal=True) for _ in range(2)]

    def call(self, items: Any, training: bool | None = None) -> Any:
        valid = items > 0
        x = self.embedding(items)
        for block in self.blocks:
            x = block(x, valid, training=training) * ops.cast(valid, x.dtype)[..., None]
        return ops.matmul(x, ops.transpose(self.embedding.tokens.embeddings))
