"""Attention and its gradients, written plainly in NumPy and float64."""

import dataclasses

import numpy as np
import tensorflow as tf

import tf_where as tw


@dataclasses.dataclass
class Case:
    query: np.ndarray
    key: np.ndarray
    value: np.ndarray
    grad: np.ndarray
    bias: np.ndarray | None = None
    masks: tuple = ()
    segment_ids: tuple | None = None
    options: dict = dataclasses.field(default_factory=dict)

    @classmethod
    def random(
        cls, rng, batch=2, t=5, s=6, heads=4, kv_heads=2, depth=3, value_depth=2, dtype=np.float64
    ):
        shapes = [
            (t, heads, depth),
            (s, kv_heads, depth),
            (s, kv_heads, value_depth),
            (t, heads, value_depth),
        ]
        return cls(*(rng.normal(size=(batch, *shape)).astype(dtype) for shape in shapes))

    @property
    def sides(self):
        batch, t, heads, _ = self.query.shape
        return batch, heads, t, self.key.shape[1]

    def visible(self):
        i, j = np.ogrid[: self.sides[2], : self.sides[3]]
        i = i + np.reshape(self.options.get("query_offset", 0), [-1, 1, 1, 1])
        result = np.ones(self.sides, bool)
        for mask in self.masks:
            result &= mask.view(np.uint8) != 0
        if self.options.get("is_causal"):
            result &= j <= i
        if (window := self.options.get("local_window_size")) is not None:
            left, right = np.broadcast_to(window, 2)
            result &= (i - left <= j) & (j <= i + right)
        if self.segment_ids is not None:
            result &= self.segment_ids[0][:, None, :, None] == self.segment_ids[1][:, None, None]
        return result

    def poisoned(self):
        """With NaN wherever the contract says that it reaches nothing."""
        visible = self.visible()
        batch, heads, _, s = self.sides
        kv_heads = self.key.shape[2]
        sees = visible.any(3).transpose(0, 2, 1)[..., None]
        seen = (
            visible.any(2)
            .reshape(batch, kv_heads, heads // kv_heads, s)
            .any(2)
            .transpose(0, 2, 1)[..., None]
        )
        keeps = {"query": sees, "grad": sees, "key": seen, "value": seen}
        if self.bias is not None:
            keeps["bias"] = _summed_to(visible, self.bias.shape) > 0
        changes = {
            k: np.where(keep, getattr(self, k), np.nan).astype(self.query.dtype)
            for k, keep in keeps.items()
        }
        return dataclasses.replace(self, **changes)

    def expected(self, kept=1.0):
        """The result, then the gradients. `kept` multiplies the weights, as dropout does."""
        q, k, v, grad = (
            np.asarray(each, np.float64) for each in (self.query, self.key, self.value, self.grad)
        )
        group = q.shape[2] // k.shape[2]
        k, v = np.repeat(k, group, 2), np.repeat(v, group, 2)
        scale = self.options.get("scale", max(q.shape[3], 1) ** -0.5)
        scores = scale * np.einsum("bthd,bshd->bhts", q, k, optimize=True)
        slopes = 1.0
        if cap := self.options.get("soft_cap"):
            scores, slopes = cap * np.tanh(scores / cap), 1 - np.tanh(scores / cap) ** 2
        if self.bias is not None:
            scores = scores + self.bias.astype(np.float64)
        scores = np.where(self.visible(), scores, -np.inf)
        terms = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
        weights = terms / np.maximum(terms.sum(3, keepdims=True), 1)
        dweights = kept * np.einsum("bthd,bshd->bhts", grad, v, optimize=True)
        dscores = weights * (dweights - (weights * dweights).sum(3, keepdims=True))

        def for_keys(matrix, vectors):
            each = np.einsum("bhts,bthd->bshd", matrix, vectors, optimize=True)
            return each.reshape(*self.key.shape[:3], group, vectors.shape[3]).sum(3)

        return [
            np.einsum("bhts,bshd->bthd", kept * weights, v, optimize=True),
            scale * np.einsum("bhts,bshd->bthd", slopes * dscores, k, optimize=True),
            scale * for_keys(slopes * dscores, q),
            for_keys(kept * weights, grad),
            *([] if self.bias is None else [_summed_to(dscores, self.bias.shape)]),
        ]

    def arrays(self):
        biases = [] if self.bias is None else [self.bias]
        return [
            self.grad,
            self.query,
            self.key,
            self.value,
            *biases,
            *self.masks,
            *(self.segment_ids or ()),
        ]

    def run(self, grad, *tensors):
        """The same from the package, on tensors of `arrays()`."""
        count = 3 if self.bias is None else 4
        sources, masks, ids = tensors[:count], tensors[count:][: len(self.masks)], tensors[-2:]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            result = tw.dot_product_attention(
                *sources, mask=masks, segment_ids=self.segment_ids and ids, **self.options
            )
        return [result, *tape.gradient(result, sources, grad)]

    def eagerly(self):
        return [each.numpy() for each in self.run(*map(tf.constant, self.arrays()))]


def _summed_to(array, shape):
    padded = (1,) * (array.ndim - len(shape)) + shape
    return array.sum(tuple(d for d, side in enumerate(padded) if side == 1), keepdims=True).reshape(
        shape
    )


def assert_close(found, wanted, tolerance=1e-12):
    """Within `tolerance` of the largest value, or of 1."""
    for name, got, want in zip(
        ["result", "dquery", "dkey", "dvalue", "dbias"][: len(wanted)], found, wanted, strict=True
    ):
        atol = tolerance * np.abs(want).max(initial=1)
        np.testing.assert_allclose(
            np.asarray(got, np.float64), want, 0, atol, False, name, strict=True
        )
