"""Trains a fused model on two replicas: `python -m tests.keras.distributed`."""

import warnings
from unittest import mock

import numpy as np

import tf_where as tw
from tests.keras import bins, compare, jobs, test_heads
from tests.together.distributed import make_strategy
from tf_where._core import _backend


def main():
    strategy = make_strategy("mirrored")
    warnings.filterwarnings("error", "tf_where")
    # Keras itself needs a batch that the replicas share evenly.
    data = bins.TOKENS[1:], bins.TOKENS[:-1] % 3, np.float32(bins.VALID[1:])
    with strategy.scope():
        model = test_heads.language_model()
        options = {"loss": test_heads.Sparse(True), "weighted_metrics": ["accuracy"]}
        wanted = jobs.trained(model, data, 3, **options)
        tw.keras.fuse(model, skip_padding=True)
        compare.assert_close(jobs.trained(model, data, 3, **options), wanted)
        # As on GPUs, where Keras does not compile for several replicas.
        with (
            tw.portable(),
            bins.sizes() as seen,
            mock.patch.object(_backend, "runs_on_a_cpu", bool),
        ):
            compare.assert_close(jobs.trained(model, data, 3, **options), wanted)
        # The first replica has 14 tokens for rows of 6, and the second has 6.
        assert sorted(seen) == [(4, 1)] * 3 + [(4, 3)] * 3
    print("weights match")


if __name__ == "__main__":
    main()
