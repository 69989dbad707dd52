"""`is_dag` against a loop that removes the sources of every graph at once."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import checks, report, rivals, tables
from benchmarks.common.libraries import jax, tf, tw
from benchmarks.common.rivals import OURS, PORTABLE, XLA
from benchmarks.common.timing import race


def _peel_in_tensorflow(graphs: Any) -> Any:
    def peel(left: Any, _: Any) -> Any:
        still = left & tf.reduce_any(graphs & left[..., None], axis=1)
        return still, tf.reduce_any(still != left)

    start = tf.ones(graphs.shape[:2], tf.bool), tf.constant(True)
    return ~tf.reduce_any(tf.while_loop(lambda _, changed: changed, peel, start)[0], axis=1)


def _peel_in_jax(adjacency: Any) -> Any:
    def peel(state: Any) -> Any:
        left = state[0] & (adjacency & state[0][:, None]).any(axis=0)
        return left, (left != state[0]).any()

    start = jax.numpy.ones(len(adjacency), bool), True
    return ~jax.lax.while_loop(lambda state: state[1], peel, start)[0].any()


def run(_folder: Path) -> report.Results:
    """Runs the suite."""
    rng = np.random.default_rng(0)
    graphs = np.triu(rng.random((1024, 64, 64)) < 0.1, 1) | (rng.random((1024, 64, 64)) < 5e-4)
    shuffle = rng.permutation(64)
    graphs = np.ascontiguousarray(graphs[:, shuffle][:, :, shuffle])
    ours = rivals.eager(lambda graphs: tw.is_dag(graphs), graphs)
    builders = {
        OURS: ours,
        PORTABLE: rivals.portably(ours),
        XLA: rivals.traced(_peel_in_tensorflow, graphs, jit=True),
        **rivals.in_jax(lambda graphs: jax.vmap(_peel_in_jax)(graphs), graphs),
    }
    times = race(builders, checks.equal(XLA))
    return report.Results(
        "Graphs",
        [report.section("`is_dag`, in ms", {"1,024 graphs of 64 nodes": times})],
        [tables.at_least("`is_dag`, against the fastest peer", 3, report.gain_on_best(times))],
    )
