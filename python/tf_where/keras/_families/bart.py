"""BART."""

import tensorflow as tf

from tf_where.keras._families.blocks import TRANSFORMER_DECODER
from tf_where.keras._families.decoder import Pair, Translator
from tf_where.keras._families.record import Family


class _Bart(Translator):
    def hidden(self, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        x = self.embed(ids, positions)
        x += self.backbone.decoder_position_embedding(x, positions=positions)
        x = self.backbone.decoder_embeddings_layer_norm(x)
        for block in self.blocks:
            x = block(x, x)
        return x

    def encode(self, ids: tf.Tensor, mask: tf.Tensor) -> list[Pair]:
        states = self.task.call_encoder(ids, mask)
        layers = [block._cross_attention_layer for block in self.blocks]
        return [(each._key_dense(states), each._value_dense(states)) for each in layers]


BART = Family("BartSeq2SeqLM", TRANSFORMER_DECODER, decoder=_Bart)
