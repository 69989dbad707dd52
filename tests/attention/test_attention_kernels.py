"""The kernels against a float64 reference, over all the arguments."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays
from tests.attention.reference import Case, assert_close

TOLERANCES = {tf.float16: 4e-3, tf.bfloat16: 3e-2, tf.float32: 1e-5, tf.float64: 1e-13}
# Around the edges of a vector, a panel, a tile and a block.
LENGTHS = [1, 1, 2, 4, 5, 8, 15, 17, 31, 32, 33, 63, 64, 65, 100, 127, 128, 129, 200, 257]
DEPTHS = [1, 2, 3, 7, 8, 13, 16, 31, 32, 50, 128]


def broadcast_shape(rng, sides):
    shape = [side if rng.random() < 0.6 else 1 for side in sides][rng.integers(3) :]
    if shape[0] == sides[0]:  # It would be refused, as one that may be meant for the batch.
        return [1] * (4 - len(shape)) + shape
    return shape


def random_mask(rng, sides):
    shape = broadcast_shape(rng, sides)
    if rng.random() < 0.5:
        return arrays.random_mask(rng, shape, rng.choice([0.05, 0.5, 0.95]))
    padded = np.arange(shape[-1]) < rng.integers(shape[-1] // 3, shape[-1] + 2, [*shape[:-1], 1])
    return padded[..., :: rng.choice([1, -1])].copy()


def random_case(rng, dtype):
    kv_heads = rng.integers(1, 4)
    case = Case.random(
        rng,
        rng.integers(1, 4),
        *rng.choice(LENGTHS, 2),
        kv_heads * rng.choice([1, 1, 2, 6]),
        kv_heads,
        *rng.choice(DEPTHS, 2),
        dtype.as_numpy_dtype,
    )
    batch, _, t, s = case.sides
    case.masks = tuple(random_mask(rng, case.sides) for _ in range(rng.integers(3)))
    if rng.random() < 0.4:
        bias = rng.normal(size=broadcast_shape(rng, case.sides))
        case.bias = np.where(rng.random(bias.shape) < 0.1, -np.inf, bias).astype(case.query.dtype)
    if rng.random() < 0.3:
        ids = [rng.integers(0, 4, (batch, n)) for n in (t, s)]
        case.segment_ids = tuple(np.sort(each) if rng.random() < 0.7 else each for each in ids)
    case.options["is_causal"] = rng.random() < 0.3
    if rng.random() < 0.3:
        case.options["local_window_size"] = tuple(rng.choice([0, 1, 30, 64, 150], 2))
    if rng.random() < 0.3:
        case.options["scale"] = rng.uniform(-0.2, 0.2)
    if rng.random() < 0.3:
        case.options["soft_cap"] = float(rng.choice([0.5, 2, 50]))
    if rng.random() < 0.4:
        case.options["query_offset"] = rng.integers(-t, s + 2, [batch] * rng.integers(2))
    return case


@pytest.mark.cpu
@hypothesis.settings(max_examples=300)
@hypothesis.given(seed=arrays.seeds, dtype=st.sampled_from([*arrays.REAL, tf.float32]))
def test_random_arguments(seed, dtype):
    case = random_case(np.random.default_rng(seed), dtype)
    # The gradient of a broadcast bias, or of one of few keys, sums many terms that cancel.
    slack = 10 if case.bias is not None or case.sides[3] < 8 else 1
    assert_close(case.poisoned().eagerly(), case.expected(), slack * TOLERANCES[dtype])


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("t", "heads", "kv_heads"), [(1, 1, 1), (1, 4, 4), (1, 12, 2), (3, 4, 2), (70, 1, 1)]
)
def test_few_queries_with_many_keys(t, heads, kv_heads):
    rng = np.random.default_rng(0)
    case = Case.random(rng, 2, t, 3000, heads, kv_heads, 24, 40, np.float32)
    case.masks = (np.arange(3000) >= np.array([1900, 3000])[:, None, None, None],)
    case.bias = rng.normal(size=(heads, 1, 3000)).astype(np.float32)
    assert_close(case.poisoned().eagerly(), case.expected(), 1e-5)


@pytest.mark.cpu
@pytest.mark.parametrize("t", [1, 130])
def test_logits_in_the_thousands(t):
    # Small integers make the scores exact, so the reference sees the same ones.
    rng = np.random.default_rng(0)
    case = Case.random(rng, 1, t, 200, 2, 2, 8, 8, np.float32)
    case.query, case.key = np.round(case.query), np.round(case.key)
    case.query[..., 0], case.key[..., 0] = 64, 64 * rng.choice([-1, 1], (1, 200, 2))
    case.options["scale"] = 1.0
    assert_close(case.eagerly(), case.expected(), 1e-4)


@pytest.mark.parametrize("bias", [-1e9, np.finfo(np.float32).min])
def test_a_huge_bias_on_every_key_leaves_equal_weights_in_the_gradient(bias):
    case = Case.random(np.random.default_rng(0), dtype=np.float32)
    case.query *= 0
    case.bias = np.full(6, bias, np.float32)
    assert_close(case.eagerly(), case.expected(), 1e-5)


def kept_weights(case):
    """What dropout multiplies each weight by, read from an attention over unit vectors."""
    batch, heads, t, s = case.sides
    units = tf.tile(tf.eye(s, dtype=case.query.dtype)[None, :, None], [batch, 1, 1, 1])
    options = {name: case.options[name] for name in ("dropout_rate", "seed")}
    result = tw.dot_product_attention(
        tf.zeros([batch, t, heads, 1], units.dtype), units[..., :1], units, **options
    )
    return (result.numpy().transpose(0, 2, 1, 3) != 0) / (1 - options["dropout_rate"])


@pytest.mark.cpu
@hypothesis.settings(max_examples=40)
@hypothesis.given(seed=arrays.seeds, dtype=st.sampled_from([tf.float32, tf.float64]))
def test_dropout_has_one_pattern_forward_and_backward_under_any_mask(seed, dtype):
    case = random_case(np.random.default_rng(seed), dtype)
    case.options |= {"dropout_rate": 0.25, "seed": [seed, 1]}
    assert_close(
        case.poisoned().eagerly(), case.expected(kept_weights(case)), 10 * TOLERANCES[dtype]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_pattern_of_a_seed_is_the_same_on_every_target(dtype):
    def mix(state, counter):
        x = (state + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def is_kept(b, h, i, j):
        row = mix(mix(mix(0, 7), 8), b)
        x = (mix(mix(row, 1 + h), i) ^ mix(mix(row, 0), j)) >> 32
        x = x * 0x7FEB352D % 2**32
        return ((x ^ x >> 15) * 0x846CA68B % 2**32) ^ 2**31 >= 2**30

    case = Case.random(np.random.default_rng(0), 2, 35, 70, 2, 2, dtype=dtype)
    case.options = {"dropout_rate": 0.25, "seed": [7, 8]}
    wanted = np.reshape([is_kept(*index) for index in np.ndindex(case.sides)], case.sides)
    np.testing.assert_array_equal(kept_weights(case) != 0, wanted)


@pytest.mark.cpu
@hypothesis.settings(max_examples=100)
@hypothesis.given(seed=arrays.seeds, dtype=st.sampled_from(arrays.REAL))
def test_what_is_not_finite_reaches_only_the_pairs_that_hold_it(seed, dtype):
    rng = np.random.default_rng(seed)
    case = random_case(rng, dtype)
    case.bias, case.options["is_causal"] = None, True
    wanted, visible = case.expected(), case.visible().any(1)
    name = rng.choice(["query", "key", "value", "grad"])
    tensor = getattr(case, name)
    is_bad = np.arange(tensor.shape[1]) == rng.integers(tensor.shape[1])
    tensor[:, is_bad, :, 0] = rng.choice([np.nan, np.inf, -np.inf])
    queries = (visible & (is_bad if name in ("key", "value") else is_bad[:, None])).any(2)
    keys = (visible & queries[..., None]).any(1)
    found = case.eagerly()
    for got, want, is_reached in zip(found, wanted, [queries, queries, keys, keys], strict=True):
        got[is_reached] = want[is_reached] = 0
    assert_close(found, wanted, 10 * TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16], ids=arrays.dtype_name)
def test_values_that_share_an_offset_cost_the_gradients_no_precision(dtype):
    case = Case.random(np.random.default_rng(0), 2, 150, 150, 2, 2, 16, 16, dtype.as_numpy_dtype)
    case.value = (case.value + np.float32(30)).astype(case.query.dtype)
    case.bias = np.zeros(150, case.query.dtype)
    rounding = 2.0**-9 if dtype == tf.bfloat16 else 2.0**-12
    for got, want in zip(case.eagerly(), case.expected(), strict=True):
        assert np.linalg.norm(np.float64(got) - want) < 1.5 * rounding * np.linalg.norm(want)
