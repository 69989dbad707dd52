"""Inside `tw.portable()`, functions convert to TFLite's built-in ops and keep their values."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import references
from tests.arrays import assert_same_bits, random_mask, truth
from tests.models import INPUTS, TARGETS, Model
from tests.rows import reference as rows_reference

NAN, INF = np.nan, np.inf
_RESOLVERS = tf.lite.experimental.OpResolverType


def interpreters(converter):
    """The model with XNNPACK, which is the default, and on TFLite's own kernels."""
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    model = converter.convert()
    return [
        tf.lite.Interpreter(model_content=model, experimental_op_resolver_type=kind)
        for kind in (_RESOLVERS.AUTO, _RESOLVERS.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    ]


def run(interpreter, *inputs):
    """The outputs, in the order of their names."""
    runner = interpreter.get_signature_runner()
    try:
        runner(**dict(zip(sorted(runner.get_input_details()), inputs, strict=True)))
    except ValueError as error:  # The model has run, but Python cannot fetch an empty output.
        if "Invalid tensor size" not in str(error):
            raise
    return [
        np.zeros(each["shape"], each["dtype"])
        if 0 in each["shape"]
        else interpreter.get_tensor(each["index"])
        for _, each in sorted(runner.get_output_details().items())
    ]


def check(function, reference, *calls, dynamic=0, compare=assert_same_bits):
    """Converts once, with `dynamic` leading dimensions unknown, and compares each call's results.

    A conversion takes far longer than a call, so a function here returns many results at once.
    """

    def flat(*inputs):
        return {f"r{i:03}": each for i, each in enumerate(tf.nest.flatten(function(*inputs)))}

    specs = [
        tf.TensorSpec([None] * dynamic + list(a.shape[dynamic:]), a.dtype, f"a{i:02}")
        for i, a in enumerate(calls[0])
    ]
    module = tf.Module()
    module.call = tf.function(flat, specs, autograph=False)
    with tw.portable():
        concrete = module.call.get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    for interpreter in interpreters(converter):
        for inputs in calls:
            pairs = zip(run(interpreter, *inputs), tf.nest.flatten(reference(*inputs)), strict=True)
            for i, (result, expected) in enumerate(pairs):
                try:
                    compare(result, expected)
                except AssertionError as error:
                    raise AssertionError(f"result {i} for {inputs}") from error


def assert_close(actual, expected):
    """TFLite may give the largest finite number in place of an infinity."""
    most = np.finfo(np.float32).max
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(*(np.clip(a, -most, most) for a in (actual, expected)), 1e-5, 1e-6)


def masked_inputs(dynamic, shape=(4, 3)):
    """Floats, with NaN where the mask is false. Some masks select nothing, or nothing in a row."""
    rng, calls = np.random.default_rng(0), []
    for i, density in enumerate([0.6, 0, 1, 0.2]):
        sides = tuple(side + i * (axis < dynamic) for axis, side in enumerate(shape))
        mask = random_mask(rng, sides, density)
        calls.append((np.where(truth(mask), rng.integers(-9, 9, sides), NAN).astype("f4"), mask))
    return calls


any_shapes = pytest.mark.parametrize("dynamic", [0, 2], ids=["static", "dynamic"])


def test_a_trained_model_converts_directly_and_from_a_saved_model(tmp_path):
    model = Model()
    model.train(INPUTS, TARGETS)
    with tw.portable():
        tf.saved_model.save(model, str(tmp_path))
        concrete = model.__call__.get_concrete_function()
    for converter in (
        tf.lite.TFLiteConverter.from_concrete_functions([concrete], model),
        tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)),
    ):
        assert_same_bits(run(interpreters(converter)[0], INPUTS)[0], model.in_numpy(INPUTS))


def test_select_takes_the_dtypes_and_ranks_of_tflites_own():
    rng = np.random.default_rng(0)
    c = rng.random((2, 1, 2)) < 0.5
    dtypes = ["bool", "int8", "int16", "int32", "int64", "uint32", "float32"]
    shapes = [(2, 3, 2, 3, 2), (3, 1)]

    def pairs(select):
        return lambda c, *values: [select(c, *values[i : i + 2]) for i in range(0, len(values), 2)]

    def expected(c, x, y):
        return np.where(c, x, y), np.where(references.align_leading(c, x, y), x, y)

    check(
        pairs(lambda *args: (tw.where_v2(*args), tw.batch_select(*args))),
        pairs(expected),
        (c, *(rng.integers(0, 9, shape).astype(dtype) for dtype in dtypes for shape in shapes)),
    )


def test_a_condition_may_be_numbers():
    floats = np.float32([0, -0.0, 1e-44, -2, NAN])
    integers = [np.array([0, 0, 1, 2, 64], dtype) for dtype in ("int32", "int64", "uint8")]

    def function(*masks):
        x = tf.range(5.0)
        return [
            (tw.where_v2(m, x, 9), tw.boolean_mask(x, m), tw.reduce_sum(x, where=m)) for m in masks
        ]

    expected = np.float32([9, 9, 2, 3, 4]), np.float32([2, 3, 4]), np.float32(9)
    check(function, lambda *masks: [expected] * len(masks), (floats, *integers))


@any_shapes
def test_masks_and_coordinates(dynamic):
    def function(x, mask):
        rows, padded = mask[:, 0], tw.boolean_mask(x, mask, size=2, batch_dims=1, fill_value=-1)
        return [
            tw.boolean_mask(x, mask),
            tw.boolean_mask(x, rows),
            tw.boolean_mask(x, mask[0], 1),
            tw.boolean_mask(x, mask, size=9, fill_value=7),
            tw.boolean_mask(x, rows, size=2).values,
            padded,
            tw.boolean_unmask(tw.boolean_mask(x, mask), mask, fill_value=5),
            tw.boolean_unmask(tw.boolean_mask(x, rows), rows),
            tw.boolean_unmask(padded, mask, batch_dims=1),
            tw.argwhere(mask),
            tw.nonzero(mask),
            tw.argwhere(mask, size=9),
            tw.nonzero(mask, size=9).values,
            tw.argwhere(mask, size=2, batch_dims=1).values,
        ]

    def expected(x, mask):
        mask, f4 = truth(mask), np.float32
        rows, count = mask[:, 0], mask.sum()
        return [
            x[mask],
            x[rows],
            x[:, mask[0]],
            (references.boolean_mask(x, mask, 0, 9, f4(7), 0), count),
            references.boolean_mask(x, rows, 0, 2, f4(0), 0),
            (references.boolean_mask(x, mask, 1, 2, f4(-1), 1), mask.sum(1)),
            np.where(mask, x, f4(5)),
            np.where(rows[:, None], x, f4(0)),
            np.where(mask & (mask.cumsum(1) <= 2), x, f4(0)),
            np.argwhere(mask),
            np.nonzero(mask),
            (references.argwhere(mask, 9, -1, 0), count),
            tuple(references.argwhere(mask, 9, -1, 0).T),
            references.argwhere(mask, 2, -1, 1),
        ]

    check(function, expected, *masked_inputs(dynamic), dynamic=dynamic)


@any_shapes
def test_lazy_branches(dynamic):
    weights = tf.constant([[1.0, 2.0]])

    def function(x, mask):
        return [
            tw.apply_where(mask, x, tf.square, fill_value=3),
            tw.apply_where(x > 0, x, tf.math.log, tf.zeros_like),
            tw.masked_map(lambda rows: rows[:, :1] @ weights, x, mask[:, 0], fill_value=-1),
        ]

    def expected(x, mask):
        mask = truth(mask)
        return [
            np.where(mask, x * x, 3),
            np.log(np.where(x > 0, x, 1)),
            np.where(mask[:, :1], x[:, :1] * [1, 2], -1),
        ]

    check(function, expected, *masked_inputs(dynamic), dynamic=dynamic, compare=assert_close)


@any_shapes
def test_several_branches_and_updates(dynamic):
    def function(x, mask):
        return [
            tw.select([x > 3, mask], [x, 7.0], -1.0),
            tw.piecewise(x, [x < 0, x > 0], [tf.square, tf.math.log, 5.0]),
            tw.boolean_update(x, mask, 2 * tw.boolean_mask(x, mask)),
            tw.boolean_update(x, mask[:, 0], 4.0),
            tw.boolean_mask({"a": x, "b": x[:, 0]}, mask[:, 0]),
        ]

    def expected(x, mask):
        mask = truth(mask)
        return [
            np.select([x > 3, mask], [x, 7], -1),
            np.piecewise(x, [x < 0, x > 0], [np.square, np.log, 5]),
            np.where(mask, 2 * x, x),
            np.where(mask[:, :1], 4, x),
            {"a": x[mask[:, 0]], "b": x[mask[:, 0], 0]},
        ]

    check(function, expected, *masked_inputs(dynamic), dynamic=dynamic, compare=assert_close)


@pytest.mark.parametrize("dynamic", [0, 1], ids=["static", "dynamic"])
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_unique_of_a_vector(dtype, dynamic):
    options = [(True, True, None), (False, False, None), (True, False, 20), (False, True, 3)]
    if dtype == "float32":
        pool = np.float32([-0.0, 0, 1e-44, -1e-44, NAN, -NAN, INF, -INF, 2, -3])
    else:
        pool = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 0, 7], dtype)
    rng = np.random.default_rng(0)
    calls = [(rng.choice(pool, 30 + i * dynamic),) for i in range(3)] + [(np.ones(30, dtype),)]
    check(
        lambda x: [tw.unique(x, sorted=s, equal_nan=e, size=size) for s, e, size in options],
        lambda x: [references.unique(x, None, *each) for each in options],
        *calls,
        dynamic=dynamic,
    )


def by_rows(function, x, mask, empty):
    pairs = zip(np.float64(x), np.broadcast_to(truth(mask), x.shape), strict=True)
    return np.array([function(row[keep]) if keep.any() else empty for row, keep in pairs])


def logsumexp(values):
    return np.logaddexp.reduce(values)


@any_shapes
def test_reductions_and_softmax(dynamic):
    plain = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}
    plain |= {"variance": np.var, "std": np.std}

    def function(x, mask):
        return [
            [getattr(tw, f"reduce_{name}")(x, 1, where=mask) for name in plain],
            tw.reduce_logsumexp(x, 1, where=mask),
            tw.reduce_mean(x, where=mask, fill_value=4),
            tw.reduce_mean(tw.where_v2(mask, x, 1), 1, where=mask[:, :1]),
            tw.argmax(x, 1, where=mask),
            tw.argmin(x, 1, tf.int32, where=mask),
            tw.softmax(x, where=mask),
            tw.log_softmax(x, where=mask),
        ]

    def expected(x, mask):
        mask = truth(mask)
        totals = by_rows(logsumexp, x, mask, -INF)
        logs = np.where(mask, x - totals[:, None], -INF)
        return [
            [by_rows(each, x, mask, 0) for each in plain.values()],
            totals,
            x[mask].mean() if mask.any() else 4,
            by_rows(np.mean, np.where(mask, x, 1), mask[:, :1], 0),
            np.where(mask.any(1), np.where(mask, x, -INF).argmax(1), -1),
            np.where(mask.any(1), np.where(mask, x, INF).argmin(1), -1),
            np.exp(logs),
            logs,
        ]

    check(function, expected, *masked_inputs(dynamic), dynamic=dynamic, compare=assert_close)


def test_reductions_of_selected_nans_and_infinities():
    x = np.float32([[1, NAN, 2], [-INF, -INF, 5], [INF, INF, 0], [-INF, 3, NAN], [-INF] * 3])
    mask = np.array([[True, True, False]] * 4 + [[True] * 3])
    functions = tw.reduce_max, tw.reduce_min, tw.reduce_logsumexp, tw.argmax, tw.argmin, tw.softmax
    expected = [
        [NAN, -INF, INF, 3, -INF],
        [NAN, -INF, INF, -INF, -INF],
        [NAN, -INF, INF, 3, -INF],
        [1, 0, 0, 1, 0],
        [1, 0, 0, 0, 0],
        [[NAN, NAN, 0], [0, 0, 0], [NAN, NAN, 0], [0, 1, 0], [0, 0, 0]],
    ]
    check(
        lambda x, mask: [function(x, 1, where=mask) for function in functions],
        lambda *_: list(map(np.array, expected)),
        (x, mask),
        compare=assert_close,
    )


def test_reductions_of_integers():
    most = 2**31 - 1
    x = np.int32([[most, most, most - 1], [-7, 9, 0], [1, 2, 3]])
    mask = np.array([[1, 1, 1], [1, 0, 1], [0, 0, 0]], bool)
    functions = tw.reduce_mean, tw.reduce_max, tw.reduce_min
    expected = np.int32([[most - 1, -3, 0], [most, 0, 0], [most - 1, -7, 0]])
    check(
        lambda x, mask: [
            *(function(x, 1, where=mask) for function in functions),
            tw.reduce_sum(x[1:], 1, where=mask[1:]),
            tw.argmax(x, 1, where=mask),
        ],
        lambda *_: [*expected, np.int32([-7, 0]), np.int64([0, 2, -1])],
        (x, mask),
    )


def attention_in_numpy(query, key, value, bias, visible):
    key, value = (np.repeat(np.nan_to_num(each), 2, axis=2) for each in (key, value))
    scores = np.einsum("bthd,bshd->bhts", query, key) / np.sqrt(query.shape[-1]) + bias
    terms = np.where(visible, np.exp(scores), 0)
    weights = terms / np.maximum(terms.sum(-1, keepdims=True), 1e-30)
    return np.einsum("bhts,bshd->bthd", weights, value)


@any_shapes
def test_attention_with_grouped_heads(dynamic):
    rng, calls = np.random.default_rng(0), []
    for batch, length in (2, 5), (2 + dynamic, 5 + dynamic):
        query, key, value = (rng.normal(size=(batch, length, h, 3)).astype("f4") for h in (4, 2, 2))
        keep = rng.random((batch, length)) < 0.7
        keep[0] = False
        key[~keep] = value[~keep] = NAN
        bias = rng.normal(size=(batch, length)).astype("f4")
        calls.append((query, key, value, bias, keep, rng.integers(0, 2, keep.shape, np.int32)))

    def per_key(tensor):
        return tf.expand_dims(tf.expand_dims(tensor, 1), 1)

    def function(query, key, value, bias, keep, ids):
        def attend(bias=None, mask=keep, **options):
            return tw.dot_product_attention(query, key, value, bias, per_key(mask), **options)

        return [
            attend(per_key(bias), tf.cast(keep, tf.float32)),
            attend(is_causal=True),
            attend(local_window_size=(1, 2), segment_ids=ids),
            attend(is_causal=True, query_offset=tf.reduce_sum(ids, 1)),
        ]

    def expected(query, key, value, bias, keep, ids):
        keep, places = keep[:, None, None], np.arange(query.shape[1])
        ahead, same = places - places[:, None], ids[:, None, :, None] == ids[:, None, None]
        return [
            attention_in_numpy(query, key, value, bias[:, None, None], keep),
            attention_in_numpy(query, key, value, 0, keep & (ahead <= 0)),
            attention_in_numpy(query, key, value, 0, keep & same & (ahead >= -1) & (ahead <= 2)),
            attention_in_numpy(
                query, key, value, 0, keep & (ahead <= ids.sum(1)[:, None, None, None])
            ),
        ]

    check(function, expected, *calls, dynamic=dynamic, compare=assert_close)


def test_attention_with_unknown_heads_and_depth():
    rng, calls = np.random.default_rng(0), []
    for heads, depth in ((4, 2, 2), 3), ((3, 3, 3), 5):
        calls.append([rng.normal(size=(2, 5, each, depth)).astype("f4") for each in heads])

    def expected(query, key, value):
        key, value = (np.repeat(each, query.shape[2] // key.shape[2], 2) for each in (key, value))
        scores = np.einsum("bthd,bshd->bhts", query, key) / np.float32(query.shape[3] ** 0.5)
        weights = np.tril(np.exp(scores))
        return np.einsum("bhts,bshd->bthd", weights / weights.sum(3, keepdims=True), value)

    function = functools.partial(tw.dot_product_attention, is_causal=True)
    check(function, expected, *calls, dynamic=4, compare=assert_close)


@pytest.mark.parametrize("dynamic", [0, 2])
def test_dense(dynamic):
    rng = np.random.default_rng(0)
    kernel, bias = (rng.normal(size=shape).astype("f4") for shape in [(6, 4), 4])
    options = [{"activation": each} for each in rows_reference.ACTIVATIONS]
    calls = []
    for share, shape in (0.5, (2, 5)), (0, (2, 5)), (1, (3, 1) if dynamic else (2, 5)):
        keep = rng.random(shape) < share
        x = rng.normal(size=(*shape, 6)).astype("f4")
        calls.append((x, rows_reference.poisoned(x, keep), keep))

    def function(x, poisoned, keep):
        masked = [tw.dense(poisoned, kernel, bias, where=keep, **each) for each in options]
        return [*masked, tw.dense(x, kernel.T, bias, transpose_kernel=True)]

    def expected(x, _, keep):
        def one(keep, **options):
            grad = np.zeros((*x.shape[:2], 4))
            return np.float32(rows_reference.dense(x, kernel, bias, grad, keep, **options)[0])

        return [*(one(keep, **each) for each in options), one(None)]

    check(function, expected, *calls, dynamic=dynamic, compare=assert_close)


@pytest.mark.parametrize("dynamic", [0, 1])
def test_routed_dense(dynamic):
    rng = np.random.default_rng(0)
    kernels, biases = (rng.normal(size=shape).astype("f4") for shape in [(3, 6, 4), (3, 4)])
    kernels[1] = NAN
    calls = [
        (rng.normal(size=(rows, 6)).astype("f4"), np.int32(rng.choice(routes, (rows, 2))))
        for rows, routes in [(9, [-1, 0, 2]), (9, [-1]), (1 if dynamic else 9, [2, 3])]
    ]

    def function(x, routes):
        return [tw.routed_dense(x[:, None], kernels, routes, biases, activation="tanh")]

    def expected(x, routes):
        found = np.tanh(np.einsum("td,tkdu->tku", x, kernels[routes % 3]) + biases[routes % 3])
        return [np.select([routes[..., None] < 0, routes[..., None] > 2], [0, NAN], found)]

    check(function, expected, *calls, dynamic=dynamic, compare=assert_close)


@pytest.mark.parametrize("classes", [4, 600])
def test_linear_cross_entropy(classes):
    rng = np.random.default_rng(0)
    x, kernel, bias = (rng.normal(size=s).astype("f4") for s in [(2, 5, 6), (6, classes), classes])
    labels = rng.integers(-classes, classes, (2, 5), np.int32)

    def function(x, labels):
        return [tw.linear_cross_entropy(x, kernel, labels, bias, where=labels >= 0)]

    def expected(x, labels):
        found = rows_reference.cross_entropy(x, kernel, bias, labels, 0 * labels, labels >= 0)
        return [np.float32(found[0])]

    check(function, expected, (x, labels), dynamic=2, compare=assert_close)


def test_a_check_that_fails_gives_nan():
    def function(x, mask, tokens):
        return [
            tw.boolean_unmask(tf.ones(2), x > 0),
            tw.dot_product_attention(tokens, tokens, tokens, mask=x[:, None, None, None]),
            tw.dot_product_attention(tokens, tokens, tokens, mask=mask[:2]),
            tw.dot_product_attention(tokens, tokens, tokens, bias=tf.zeros([3, 2, 2])),
        ]

    def expected(x, mask, ones):
        if len(x) == 2:  # The batch is as long as the queries, so the mask is in doubt.
            return [np.ones(2), ones, NAN * ones, ones]
        return [np.full(3, NAN), NAN * ones, ones, NAN * ones]

    calls = [
        (np.float32(x), np.array([[True, False]] * len(x)), np.ones([len(x), 2, 3, 1], "f4"))
        for x in ([1, 1], [1, 0, -1e9])
    ]
    check(function, expected, *calls, dynamic=1, compare=assert_close)
