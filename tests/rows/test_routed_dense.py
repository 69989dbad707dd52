"""`routed_dense` in every mode."""

import math
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, SHAPE_ERRORS, modes_with_xla_on_a_cpu, native_ops, vectorized
from tests.rows import reference
from tests.rows.reference import assert_close, poisoned, with_gradients
from tf_where._core import _checks
from tf_where._rows import expert_blocks, native

# Expert 1 is idle, and expert 2 has more rows than a block holds.
ROUTES = np.int32([2, 2, -1, 0, 2, 2, 3, 2, -7, 2, 2, 2, 0, 2, 2, 2]).reshape(8, 2)
KERNELS = np.float32([[[1], [1]], [[10], [0]]])


def some_modes(*names):
    """The stock form takes a second to compile, so rare cases run in few modes."""
    names = "eager", "portable_eager", *names
    return pytest.mark.parametrize("run", [MODES[name] for name in names], ids=names)


def random_arrays(routes=ROUTES, experts=4, depth=5, units=3, dtype=np.float64):
    """The inputs, the kernels, the biases and a gradient, with NaN wherever none may be read."""
    rng = np.random.default_rng(0)
    shapes = (*routes.shape, depth), (experts, depth, units), (experts, units)
    x, kernels, biases, grad = (
        rng.normal(size=shape).astype(dtype) for shape in [*shapes, (*routes.shape, units)]
    )
    is_idle = ~np.isin(range(experts), routes)
    kernels[is_idle], biases[is_idle] = np.nan, np.nan
    return [poisoned(x, routes >= 0), kernels, biases, poisoned(grad, routes >= 0)]


def step(x, kernels, biases, grad, routes, **options):
    def layer(x, kernels, biases):
        return tw.routed_dense(x, kernels, routes, biases, **options)

    found = with_gradients(layer, [x, kernels, biases], grad)
    assert all(isinstance(each, tf.Tensor) for each in found)
    return found


def check(run, routes, values, tolerance=1e-12, **options):
    found = run(lambda *a: step(*a, **options), *values, routes)
    assert {each.dtype for each in found} == {values[0].dtype}
    wanted = reference.routed_dense(*values[:3], routes, values[3], **options)
    assert_close(found, wanted, tolerance)
    for got, want in zip(found, wanted, strict=True):
        assert not got[want == 0].any()


def test_nan_in_an_idle_expert_and_in_rows_with_none(mode):
    check(mode, ROUTES, random_arrays(), activation="sigmoid")


@some_modes("xla", "portable_function")
def test_transposed_kernels(run):
    x, kernels, *others = random_arrays()
    check(run, ROUTES, [x, kernels.swapaxes(1, 2), *others], transpose_kernel=True)


@some_modes("xla", "portable_xla")
@pytest.mark.parametrize("dtype", [np.float16, tf.bfloat16.as_numpy_dtype])
def test_half_types(run, dtype):
    check(run, ROUTES, random_arrays(dtype=dtype), 2e-2, activation="gelu")


@some_modes("portable_xla_unknown_dims")
@pytest.mark.parametrize(
    ("rows", "experts", "depth", "units"), [(0, 4, 5, 3), (8, 0, 5, 3), (8, 4, 0, 3), (8, 4, 5, 0)]
)
def test_empty_dimensions(run, rows, experts, depth, units):
    routes = np.minimum(ROUTES[:rows], experts - 1)
    check(run, routes, random_arrays(routes, experts, depth, units))


@some_modes("portable_unknown_dims")
@pytest.mark.parametrize("routes", [np.int32(127), np.int32([5, 127, 0]), np.int32([-1, -1])])
def test_few_rows_for_many_experts(run, routes):
    check(run, np.asarray(routes), random_arrays(np.asarray(routes), 128))


def test_the_steps_of_several_blocks_that_a_gpu_gets(monkeypatch):
    monkeypatch.setattr(expert_blocks, "may_run_on_a_gpu", lambda: True)
    routes = np.tile(ROUTES, [4, 1])
    check(MODES["portable_xla"], routes, random_arrays(routes, depth=40, units=40))


@some_modes("portable_function")
def test_nan_in_a_busy_expert_or_a_routed_row_reaches_no_other(run):
    x, kernels, biases, grad = random_arrays()
    x[3, 0], kernels[0] = np.nan, np.nan  # The only row of expert 3.
    result, for_x, for_kernels, _ = run(step, x, kernels, biases, grad, ROUTES)
    assert np.array_equal(np.isnan(result).any(-1), np.isin(ROUTES, [0, 3]))
    assert np.array_equal(np.isnan(for_x).any(-1), ROUTES == 0)
    assert np.isnan(for_kernels).any((1, 2)).tolist() == [False, False, False, True]


@pytest.mark.parametrize("name", ["eager", "unknown_dims", "unknown_rank", "xla_unknown_dims"])
@pytest.mark.parametrize(
    ("rows", "routes"), [((8, 1), (8, 2)), ((8, 2), ()), ((), (2,)), ((2,), (3, 1)), ((1,), (0,))]
)
def test_routes_and_rows_broadcast_either_way(name, rows, routes):
    rng, both = np.random.default_rng(0), np.broadcast_shapes(rows, routes)
    shapes = (*rows, 5), (4, 5, 3), (4, 3), (*both, 3)
    x, kernels, biases, grad = (rng.normal(size=each) for each in shapes)
    routes = np.asarray(rng.integers(0, 4, routes))
    wanted = reference.routed_dense(
        np.broadcast_to(x, (*both, 5)), kernels, biases, np.broadcast_to(routes, both), grad
    )
    wanted[1] = wanted[1].sum(tuple(range(len(both) - len(rows))))
    wanted[1] = wanted[1].sum(tuple(np.flatnonzero(np.equal(rows, 1))), keepdims=True)
    assert_close(MODES[name](step, x, kernels, biases, grad, routes), wanted, 1e-12)


@pytest.mark.parametrize("batches", [False, True])
def test_the_ops_mask_leaves_out_rows_whatever_their_route(form, batches):
    where = np.arange(8)[:, None] % 3 > 0
    routes = np.where(where, ROUTES, -1)
    x, kernels, biases, grad = random_arrays(routes)

    def run(x, grad, routes, where):
        options = {"where": where, "activation": "tanh", "transpose_kernel": False}
        layer = lambda *a: native.routed_dense.on(x.dtype)(*a, routes=routes, **options)  # noqa: E731
        return with_gradients(layer, [x, kernels, biases], grad)

    given = map(tf.constant, (x, grad, np.where(where, ROUTES, 99).astype(np.int64), where))
    found = vectorized(run, *given) if batches else run(*given)
    found[2:] = [np.sum(each, 0) if batches else each for each in found[2:]]
    wanted = reference.routed_dense(x, kernels, biases, routes, grad, activation="tanh")
    assert_close(found, wanted, 1e-12)


@pytest.mark.cpu
def test_iterations_that_share_the_kernels_are_one_native_call():
    @tf.function
    def run(x, routes):
        return vectorized(lambda x, routes: tw.routed_dense(x, KERNELS, routes), x, routes)

    given = tf.constant([[1.0, 2], [3, 4]]), tf.constant([[1, 0], [-1, 0]])
    assert run(*given).numpy().tolist() == [[[10], [3]], [[0], [7]]]
    graph = run.get_concrete_function(*given).graph
    assert not [op for op in graph.get_operations() if "MatMul" in op.type]


@pytest.mark.cpu
def test_no_buffer_of_the_stock_form_has_rows_times_experts_or_copies_of_kernels():
    routes = np.arange(512) % 32
    values = random_arrays(routes, 32, 64, 64, np.float32)
    with tw.portable():
        compiled = tf.function(step, jit_compile=True, autograph=False)
        text = compiled.experimental_get_compiler_ir(*map(tf.constant, [*values, routes]))("hlo")
    sizes = {math.prod(map(int, each.split(","))) for each in re.findall(r"f32\[([\d,]+)\]", text)}
    assert max(sizes) == values[1].size


def test_the_second_order_of_the_stock_form_from_outside_a_function():
    x, kernels = tf.constant([1.0, 2.0]), tf.constant(KERNELS)
    with tw.portable(), tf.GradientTape() as outer:
        outer.watch(kernels)
        with tf.GradientTape() as inner:
            inner.watch(x)
            result = tf.function(tw.routed_dense)(x, kernels, tf.constant([1, 1]))
        gradient = inner.gradient(result, x)
    assert outer.gradient(gradient, kernels).numpy().tolist() == [[[0], [0]], [[2], [2]]]


def test_a_portable_saved_model_has_values_and_gradients(tmp_path):
    x, kernels, biases, grad = random_arrays()
    module = tf.Module()
    specs = [tf.TensorSpec([None, 2, 5], tf.float64), tf.TensorSpec(kernels.shape, tf.float64)]
    module.run = tf.function(lambda *a: tw.routed_dense(*a, ROUTES, biases), specs)
    with tw.portable():
        tf.saved_model.save(module, str(tmp_path))
    run = tf.saved_model.load(str(tmp_path)).run
    assert not native_ops(run.get_concrete_function().graph)
    wanted = reference.routed_dense(x, kernels, biases, ROUTES, grad)
    assert_close(with_gradients(run, [x, kernels], grad), wanted[:3], 1e-12)


TOKENS = [[[1.0, 2.0], [3.0, 4.0]], [], [[5.0, 6.0]]]


@pytest.mark.parametrize("ragged_rank", [1, 2])
def test_ragged_rows(form, ragged_rank):
    tokens = tf.ragged.constant(TOKENS, ragged_rank=ragged_rank)

    def run(inputs, routes):
        return tf.squeeze(tw.routed_dense(inputs, KERNELS, routes), [-1]).to_list()

    assert run(tokens, [[1, -1], [], [0]]) == [[10, 0], [], [11]]
    assert run(tokens, [[1], [1], [0]]) == [[10, 30], [], [11]]
    assert run(tokens, 0) == [[3, 7], [], [11]]
    pairs = tf.ragged.constant([[[0, 1], [1, -1]], [], [[0, 0]]], ragged_rank=ragged_rank)
    assert run(tokens[:, :, None], pairs) == [[[3, 10], [30, 0]], [], [[11, 11]]]
    assert run(np.float32(TOKENS[0])[:, None], tf.ragged.constant([[0, 1], [1]])) == [[3, 10], [30]]
    assert run(tokens[1:2], [[]]) == [[]]
    with pytest.raises(SHAPE_ERRORS, match="rows of routes do not match inputs"):
        run(tokens, [[0], [], [1, 1]])


@pytest.mark.parametrize("name", ["unknown_dims", "xla"])
def test_the_gradients_of_ragged_rows(name):
    def run(x, kernels, biases, grad, routes, splits):
        def layer(x, kernels, biases):
            x, own = (tf.RaggedTensor.from_row_splits(v, splits, None, False) for v in (x, routes))
            return tw.routed_dense(x, kernels, own, biases).flat_values

        return with_gradients(layer, [x, kernels, biases], grad)

    values = random_arrays()
    found = MODES[name](run, *values, ROUTES, np.int64([0, 3, 3, 8]))
    assert_close(found, reference.routed_dense(*values[:3], ROUTES, values[3]), 1e-12)


@pytest.mark.cpu
def test_xla_refuses_a_number_of_experts_that_depends_on_the_data():
    with pytest.raises(tf.errors.InvalidArgumentError, match="experts may not depend on the data"):
        MODES["xla"](
            lambda k: tw.routed_dense([1.0, 2], tw.boolean_mask(k, k[:, 1, 0]), 0), KERNELS
        )


@modes_with_xla_on_a_cpu(["eager", "xla", "vectorized", "portable_eager", "portable_xla"])
def test_a_route_beyond_the_experts_is_an_error(mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="routed_dense: routes holds"):
        mode(lambda routes: tw.routed_dense([1.0, 2.0], KERNELS, routes), np.int64([0, 2**32]))


def test_where_nothing_can_raise_such_a_route_spoils_its_row(monkeypatch):
    monkeypatch.setattr(_checks, "_OWNER", "dropped")
    layer = lambda routes: tw.routed_dense([1.0, 2.0], KERNELS, routes, activation="relu")  # noqa: E731
    found = MODES["portable_xla"](layer, np.int64([1, 2, -(2**32), 2**32]))
    np.testing.assert_array_equal(found[:, 0], [10, np.nan, 0, np.nan])


GOOD = {"inputs": (2, 3, 5), "kernels": (6, 5, 4), "routes": (2, 3), "biases": (6, 4)}


@some_modes("function", "unknown_rank", "xla_unknown_dims", "portable_unknown_dims")
@pytest.mark.parametrize(
    ("argument", "shape"),
    [
        ("inputs", ()),
        ("kernels", (5, 4)),
        ("kernels", (6, 4, 4)),
        ("routes", (2,)),
        ("biases", (4,)),
        ("biases", (1, 4)),
    ],
    ids=str,
)
def test_a_shape_that_does_not_fit(run, argument, shape):
    shapes = GOOD | {argument: shape}
    given = [np.ones(v, np.int32 if k == "routes" else np.float32) for k, v in shapes.items()]
    with pytest.raises(SHAPE_ERRORS, match=f"routed_dense: {argument} |{argument}_must_"):
        run(tw.routed_dense, *given)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"routes": [0.0]}, TypeError, "routes has dtype float32"),
        ({"routes": [True]}, TypeError, "routes has dtype bool"),
        ({"routes": np.uint64([2**64 - 1])}, ValueError, "routes must be from"),
        ({"kernels": tf.ones([1, 2, 2], tf.float64)}, TypeError, "kernels has dtype float64"),
        ({"biases": tf.ones([2, 1], tf.float16)}, TypeError, "biases has dtype float16"),
        ({"activation": "softmax"}, ValueError, "activation is 'softmax'"),
    ],
)
def test_a_wrong_type_or_value(change, kind, message):
    with pytest.raises(kind, match=f"routed_dense: {message}"):
        tw.routed_dense(**{"inputs": tf.ones([1, 2]), "kernels": KERNELS, "routes": [0]} | change)
