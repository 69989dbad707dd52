"""An op of this family with its inputs by name, and the same call on stock ops."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_where._core._pullback import pulled_back
from tf_where._reductions.matmul import widened
from tf_where._rows import routed_stock, stock


class _Layer(NamedTuple):
    """What an op and the op of its gradient have in common."""

    weights: tuple[str, ...]
    attrs: tuple[str, ...]
    on_stock_ops: Callable[..., Any]
    # The further inputs of the gradient.
    incoming: tuple[str, ...] = ("grad",)


LAYERS = {
    "TfWhere>Dense": _Layer(
        ("kernel", "bias"), ("activation", "transpose_kernel"), stock.dense, ("grad", "slopes")
    ),
    "TfWhere>Norm": _Layer(("scale", "offset"), ("centers", "epsilon"), stock.norm),
    "TfWhere>Dropout": _Layer(("seed",), ("rate",), stock.dropout),
    "TfWhere>LinearCrossEntropy": _Layer(
        ("kernel", "bias", "labels"),
        ("transpose_kernel", "label_smoothing", "soft_cap"),
        stock.linear_cross_entropy,
        ("grad", "statistics"),
    ),
    "TfWhere>RoutedDense": _Layer(
        ("kernels", "biases", "routes"),
        ("activation", "transpose_kernel"),
        routed_stock.routed_dense,
        ("grad", "slopes"),
    ),
}
DENSE, NORM, DROPOUT, LOSS, ROUTED = LAYERS
GRADIENTS = [f"{each}Grad" for each in (DENSE, NORM, LOSS, ROUTED)]
DENSE_GRAD, NORM_GRAD, LOSS_GRAD, ROUTED_GRAD = GRADIENTS
# `SlopeScale` in tf_ops/rows/args.h.
_FLOAT16_SLOPE_SCALE = 2**15
# The inputs that have no gradient.
CONSTANTS = "where", "labels", "routes", "slopes", "statistics"
# The inputs that are lists of one tensor or none, and the attr that says which.
_COUNTS = {
    "where": "num_masks",
    "bias": "num_biases",
    "biases": "num_biases",
    "slopes": "num_slopes",
    "statistics": "num_statistics",
    "scale": "num_scales",
    "offset": "num_offsets",
}


def listed(tensor: tf.Tensor | None) -> list[tf.Tensor]:
    """An optional input, as the ops take it."""
    return [] if tensor is None else [tensor]


class NamedOp:
    """An op of this family, with its inputs and attrs by name."""

    def __init__(self, op: tf.Operation) -> None:
        self.op, self.layer = op, LAYERS[op.type.removesuffix("Grad")]
        more = self.layer.incoming if op.type in GRADIENTS else ()
        self._all = "inputs", "where", *self.layer.weights, *more
        self.names = [n for n in self._all if n not in _COUNTS or op.get_attr(_COUNTS[n])]
        self.attrs = {name: op.get_attr(name) for name in self.layer.attrs}
        if "activation" in self.attrs:
            self.attrs["activation"] = tf.compat.as_str(self.attrs["activation"])

    def named(self, tensors: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Tensors that stand for the op's inputs."""
        return dict(zip(self.names, tensors, strict=True))

    def arguments(self, tensors: Sequence[tf.Tensor]) -> dict[str, Any]:
        """Those and the attrs, as the op's Python function takes them."""
        given = self.named(tensors)
        lists = {name: listed(given.get(name)) for name in self._all if name in _COUNTS}
        return given | lists | self.attrs

    def differentiated(self) -> list[str]:
        """For the op of a gradient: the input that each of its outputs is for."""
        counts = {"inputs": "num_dinputs", "kernel": "num_dkernels", "kernels": "num_dkernels"}
        return [
            name
            for name in ("inputs", *self.layer.weights)
            if name in self.names
            and name not in CONSTANTS
            and (
                self.op.type in (NORM, NORM_GRAD)
                or name not in counts
                or self.op.get_attr(counts[name])
            )
        ]

    def on_stock_ops(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """All of the op's outputs."""
        # A tape would add up the gradients of inputs that are one tensor.
        given = self.named([tf.identity(each) for each in tensors])
        grad, *_ = (given.pop(name, None) for name in self.layer.incoming)

        def run() -> list[tf.Tensor]:
            return list(tf.nest.flatten(self.layer.on_stock_ops(**given, **self.attrs)))

        if grad is not None:
            sources = [given[name] for name in self.differentiated()]
            results = pulled_back(lambda: run()[0], sources, grad) if sources else []
            has_results = len(self.op.outputs) > len(sources)
            return results + (run()[:2] if has_results else [])
        results = run()
        if len(self.op.outputs) > len(results):
            before = self.layer.on_stock_ops(**given, **self.attrs | {"activation": ""})
            activate = stock.ACTIVATIONS.get(self.attrs["activation"], tf.identity)
            wide = widened(before)
            (slopes,) = pulled_back(lambda: activate(wide), [wide], None)
            scale = _FLOAT16_SLOPE_SCALE if before.dtype == tf.float16 else 1
            results.append(tf.cast(slopes * scale, before.dtype))
        return results
