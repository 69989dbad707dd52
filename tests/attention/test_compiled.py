"""The stock form under XLA, which looks for who sees a NaN only in the heads that hold one."""

import numpy as np
import pytest
import tensorflow as tf

from tests.attention.reference import Case, assert_close
from tests.modes import MODES

COMPILED = MODES["portable_xla_unknown_dims"]


def test_numbers_that_are_not_finite_reach_only_their_own_head_and_segment():
    dtype, tolerance = tf.bfloat16, 2e-2
    case = Case.random(np.random.default_rng(0), 3, 6, 6, 2, 2, dtype=dtype.as_numpy_dtype)
    ids = np.array([[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 1, 1]])
    case.segment_ids, case.options["is_causal"] = (ids, ids), True
    result, for_query, for_key, for_value = case.expected()
    # Each spoils what it reaches, and the indices are [batch, position, head, depth].
    case.value[0, 1, 1, 0] = result[0, 1:3, 1, 0] = np.inf
    for_query[0, 1:3, 1] = for_key[0, :3, 1] = np.nan
    case.grad[1, 3, 0, 1] = np.nan
    for_query[1, 3, 0] = for_key[1, 2:4, 0] = for_value[1, 2:4, 0, 1] = np.nan
    case.key[2, 5, 1, 2] = np.nan
    result[2, 5, 1] = for_query[2, 5, 1] = for_key[2, 4:, 1] = for_value[2, 4:, 1] = np.nan
    found = list(map(np.float64, COMPILED(case.run, *case.arrays())))
    np.testing.assert_allclose(found[0], result, tolerance, tolerance)
    for got, want in zip(found[1:], (for_query, for_key, for_value), strict=True):
        np.testing.assert_allclose(np.where(np.isinf(got), np.nan, got), want, tolerance, tolerance)


@pytest.mark.parametrize("side", ["batch", "t", "s", "value_depth"])
def test_an_empty_dimension_that_the_trace_does_not_know(side):
    case = Case.random(np.random.default_rng(0), **{side: 0})
    case.options["is_causal"] = True
    assert_close(COMPILED(case.run, *case.arrays()), case.expected())


def test_float16_scores_may_pass_its_range():
    case = Case.random(np.random.default_rng(0), dtype=np.float16)
    case.query, case.key = 400 * case.query, 400 * case.key
    case.options["is_causal"] = True
    assert_close(COMPILED(case.run, *case.arrays())[:1], case.expected()[:1], 2e-3)
