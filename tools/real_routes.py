"""Checks `routed_dense` against `transformers`, on a layer of a trained mixture of experts.

Run `python -m tools.hub --pretrained -m tools.real_routes`. It downloads 2.7 GB.
"""

import contextlib
import sys
from pydoc_data import topics
from typing import Any

import numpy as np
import tensorflow as tf
import torch
import transformers

import tf_where as tw

_MODEL, _LAYER, _TOKENS = "ibm-granite/granite-3.1-1b-a400m-instruct", 3, 512
# Of the norm of each error, over that of the tensor. Sums in float32 differ by their order.
_TOLERANCE = 1e-5


def _in_transformers() -> tuple[list[Any], int, list[Any]]:
    """The layer's input, weights and a gradient; the experts to a token; result and gradients."""
    model = transformers.AutoModel.from_pretrained(
        _MODEL, dtype=torch.float32, num_hidden_layers=_LAYER + 1
    )
    ids = transformers.AutoTokenizer.from_pretrained(_MODEL)(topics.topics["types"]).input_ids
    layer, seen = model.layers[_LAYER].block_sparse_moe, []
    layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        model(torch.tensor([ids[:_TOKENS]]))
    weights = layer.router.weight, layer.experts.gate_up_proj, layer.experts.down_proj
    sources = [seen[0].requires_grad_(), *weights]
    result = layer(sources[0])
    grad = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
    found = [result, *torch.autograd.grad(result, sources, grad)]
    given, wanted = ([t.detach().numpy() for t in each] for each in ([*sources, grad], found))
    return given, model.config.num_experts_per_tok, wanted


def _step(given: list[tf.Tensor], chosen: int) -> list[tf.Tensor]:
    x, router, up, down, grad = given
    with tf.GradientTape() as tape:
        tape.watch(given)
        scores, routes = tf.math.top_k(tf.matmul(x, router, transpose_b=True), chosen)
        both = tw.routed_dense(x[..., None, :], up, routes, transpose_kernel=True)
        gate, values = tf.split(both, 2, -1)
        outputs = tw.routed_dense(tf.nn.silu(gate) * values, down, routes, transpose_kernel=True)
        result = tf.reduce_sum(outputs * tf.nn.softmax(scores)[..., None], -2)
    return [routes, result, *tape.gradient(result, given[:4], grad)]


def main() -> None:
    """Prints the errors of the kernel and of the stock form, and fails if one is large."""
    given, chosen, wanted = _in_transformers()
    names, errors = ("result", "dinputs", "drouter", "dup", "ddown"), []
    for is_stock in False, True:
        with tw.portable() if is_stock else contextlib.nullcontext():
            step = tf.function(_step, jit_compile=is_stock, autograph=False)
            routes, *found = step(list(map(tf.constant, given)), chosen)
        own = [
            np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, wanted, strict=True)
        ]
        figures = (f"{name} {error:.1e}" for name, error in zip(names, own, strict=True))
        print("stock form under XLA:" if is_stock else "kernel:", ", ".join(figures))
        errors += own
    counts = np.bincount(np.ravel(routes), minlength=len(given[1]))
    print(f"The {len(counts)} experts got from {counts.min()} to {counts.max()} rows.")
    if not np.max(errors) <= _TOLERANCE:
        sys.exit(f"An error is above {_TOLERANCE}.")


if __name__ == "__main__":
    main()
