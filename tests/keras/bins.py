"""Runs a model's job under XLA on stock ops, as a GPU does, and sees how many rows it packs."""

import contextlib
from unittest import mock

import numpy as np

import tf_where as tw
from tests.keras import compare, jobs
from tf_where._padding.sizing import Sizer

# Right padding, left padding, holes, no padding, and nothing but padding; and then short ones.
VALID = np.concatenate([compare.VALID, np.eye(6, dtype=bool)[[0, 0, 5]], compare.VALID[:1]])
TOKENS = (np.random.default_rng(0).integers(1, 9, VALID.shape) * VALID).astype(np.int32)


@contextlib.contextmanager
def sizes():
    """Gives a list that gets the batch size and the number of rows of each packing."""
    seen, choose = [], Sizer.__call__

    def spy(self, *tables):
        found = choose(self, *tables)
        batches = [each.shape[1] - 1 for each in tables]
        seen.extend((n, len(each) - n) for n, each in zip(batches, found, strict=True))
        return found

    with mock.patch.object(Sizer, "__call__", spy):
        yield seen


def check_job(model, inputs, labels, weights=None, valid=None, tolerance=1e-3, **options):
    """`fit` and `predict`, against the stock model. Returns the most rows that a step had."""
    jobs.without_dropout(compare.randomized(model))
    data = (inputs, labels) if weights is None else (inputs, labels, np.float32(weights))

    def job(is_compiled):
        found = jobs.trained(model, data, 2, jit_compile=is_compiled, **options)
        return found, compare.masked(model.predict_on_batch(inputs), valid)

    wanted = job(False)
    with tw.portable(), sizes() as seen:
        tw.keras.fuse(model, skip_padding=True, sample=inputs)
        compare.assert_close(job(True), wanted, tolerance)
    assert len(seen) == 3
    return max(rows for _, rows in seen)
