"""A lazy branch gives one answer in every mode, or fails in every mode."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES, SHAPE_ERRORS, vectorized, xla_on_a_cpu

# A variable that is made eagerly cannot be used in a v1 graph.
WITH_VARIABLES = [name for name in MODES if "v1" not in name and "portable" not in name]
UNBATCHED = [name for name in WITH_VARIABLES if not MODES[name].batched]
ROWS = np.random.default_rng(0).uniform(1, 2, (5, 3)).astype(np.float32)
SOME, NONE = np.array([1, 0, 1, 1, 0], bool), np.zeros(5, bool)


def with_gradients(function, *sources):
    with tf.GradientTape() as tape:
        tape.watch([each for each in sources if isinstance(each, tf.Tensor)])
        result = function()
        loss = result * result
    return result, *map(tf.convert_to_tensor, tape.gradient(loss, sources))


@pytest.mark.parametrize(
    "z",
    [[[1, -1], [3, -1]], [[1, 2], [3, -1]], [[1, -1], [-1, -1]], [[-1, -1], [-1, -1]]],
    ids=["as many", "more", "one", "none"],
)
@pytest.mark.parametrize("kind", ["list", "argument", "function"])
def test_a_captured_vector_is_refused(mode, z, kind):
    def run(z, scale):
        branches = {
            "list": lambda v: v / [1, 10],
            "argument": lambda v: tf.square(v) / scale,
            "function": tf.function(lambda v: v / [1, 10]),
        }
        return tw.apply_where(z > 0, z, branches[kind], fill_value=0)

    with pytest.raises(SHAPE_ERRORS, match=r"tensor.in.args"):
        mode(run, np.float32(z), np.float32([1, 10]))


@pytest.mark.parametrize("name", ["eager", "function", "unknown_dims", "xla", "vectorized"])
@pytest.mark.parametrize("mask", [SOME, ~NONE])
def test_a_captured_tensor_with_rows_is_refused(name, mask):
    with pytest.raises(SHAPE_ERRORS, match=r"tensor.in.elems"):
        MODES[name](lambda x, m, w: tw.masked_map(lambda r: r * w, x, m), ROWS, mask, ROWS)


@pytest.mark.parametrize(
    "branch",
    [
        lambda v, w: tf.reduce_sum(v[:, None] * w, 1),
        lambda v, w: v * tf.gather(w, tf.zeros_like(v, tf.int32)) * 11,
        lambda v, w: v * w[1:] + v * w[0],
        lambda v, w: v * tf.ones(tf.shape(v)) * tf.reduce_sum(w),
        lambda v, w: v * 11 + 0 * tf.random.stateless_uniform(tf.shape(v), [1, 2]),
    ],
)
def test_a_captured_vector_that_is_not_paired_with_the_elements_is_fine(mode, branch):
    def run(z, w):
        return tw.apply_where(z > 0, z, lambda v: branch(v, w))

    assert mode(run, np.float32([1, -1, 3]), np.float32([1, 10])).tolist() == [11, 0, 33]


def test_an_eager_branch_may_use_numpy():
    result = tw.apply_where([1, 0, 1], [1.0, 2.0, 3.0], lambda v: v * np.square(v.numpy()))
    assert result.numpy().tolist() == [1, 0, 27]


MIXING = {
    "mean": lambda v: v - tf.reduce_mean(v, 0),
    "max": lambda v: v / tf.reduce_max(v),
    "cumsum": tf.cumsum,
    "softmax": lambda v: tf.nn.softmax(v, 0),
    "reverse": lambda v: v[::-1],
    "first": lambda v: v + v[0],
    "count": lambda v: v / tf.cast(tf.shape(v)[0], v.dtype),
    "nested": tf.function(lambda v: tf.function(lambda u: u - tf.reduce_mean(u))(v)),
}


@pytest.mark.parametrize(
    "name", xla_on_a_cpu([name for name in MODES if "unknown_rank" not in name][:10])
)
@pytest.mark.parametrize("fn", MIXING.values(), ids=MIXING)
def test_a_function_that_combines_rows_gets_exactly_the_selected_ones(name, fn):
    def run(x, mask, select=tw.apply_where, rows=tw.masked_map):
        return [
            *with_gradients(lambda: select(mask, x[:, 0], fn), x),
            *with_gradients(lambda: rows(fn, x, mask), x),
        ]

    def plain(fn, x, mask):
        return tf.scatter_nd(tf.where(mask), fn(tf.boolean_mask(x, mask)), x.shape)

    if MODES[name].batched:
        with pytest.raises(ValueError, match=r"combines different rows.*tf.map_fn"):
            MODES[name](run, ROWS, SOME)
        return
    expected = run(tf.constant(ROWS), SOME, lambda m, x, f: plain(f, x, m), plain)
    for result, want in zip(MODES[name](run, ROWS, SOME), expected, strict=True):
        np.testing.assert_allclose(result, want, rtol=1e-4, atol=1e-5)


def along_rows(function):
    """For a function of [1, rows, 1]."""
    return lambda v: function(v[None, :, None])[0, :, 0]


def with_any_length(function):
    """As a loaded model has it."""
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None]))
    return lambda v: concrete(v)


# For each, whether XLA can run it on a length that depends on the data.
HIDDEN_MIXING = {
    "convolution": (along_rows(lambda v: tf.nn.conv1d(v, tf.ones([3, 1, 1]), 1, "SAME")), True),
    "max pool": (along_rows(lambda v: tf.nn.max_pool1d(v, 3, 1, "SAME")), True),
    "mean pool": (along_rows(lambda v: tf.nn.avg_pool1d(v, 3, 1, "SAME")), False),
    "tf.scan": (lambda v: tf.scan(lambda total, each: total / 2 + each, v), True),
    "Fourier": (lambda v: tf.abs(tf.signal.fft(tf.complex(v, v))), False),
    "shift": (lambda v: tf.pad(v, [[1, 0]])[:-1], True),
    "einsum": (lambda v: tf.einsum("i,j->i", v, v), True),
    "reversed columns": (lambda v: v[None][..., ::-1][0], True),
    "reshape": (lambda v: tf.reshape(tf.stack([v, -v], 1), [2, -1])[0], True),
    "positions": (lambda v: tf.gather(ROWS[:, 1], tf.range(tf.size(v))), True),
    "integer count": (lambda v: tf.cast(tf.cast(v, tf.int32) * tf.shape(v)[0], v.dtype), True),
    "any length": (with_any_length(lambda v: tf.pad(v, [[1, 0]])[:-1]), False),
    "outer sum": (with_any_length(lambda v: tf.reduce_sum(v[:, None] * v, 1)), True),
}


@pytest.mark.parametrize(("fn", "compiles"), HIDDEN_MIXING.values(), ids=HIDDEN_MIXING)
@pytest.mark.parametrize("lazy", [tw.apply_where, lambda m, x, fn: tw.masked_map(fn, x, m)])
@pytest.mark.cpu
def test_an_op_combines_rows_unless_it_is_known_not_to(fn, compiles, lazy):
    def run(name):
        return MODES[name](lambda m, x: lazy(m, x, fn), SOME, ROWS[:, 0])

    wanted = np.zeros(5, np.float32)
    wanted[SOME] = fn(tf.constant(ROWS[SOME, 0]))
    with pytest.raises(ValueError, match=r"combines different rows.*tf.map_fn"):
        run("vectorized")
    if compiles:
        np.testing.assert_allclose(run("xla"), wanted, 1e-5)
    else:
        with pytest.raises(ValueError, match="turn jit_compile off"):
            run("xla")


@pytest.mark.parametrize("name", ["eager", "function", "xla", "vectorized"])
def test_a_function_that_takes_one_number_of_rows_fails_in_every_mode(name):
    def run(x, mask):
        return tw.masked_map(lambda r: tf.reverse(tf.reshape(r, [5]), [0]), x, mask)

    with pytest.raises(SHAPE_ERRORS):
        MODES[name](run, ROWS[:, 0], SOME)


@pytest.mark.cpu
def test_a_mean_that_is_only_stored_is_of_the_selected_rows():
    mean = keras.Variable(0.0)

    def fn(rows):
        mean.assign(tf.reduce_mean(rows))
        return rows

    for name in "xla", "eager":
        mean.assign(0.0)
        for mask in SOME, NONE:
            MODES[name](lambda x, m: tw.masked_map(fn, x, m), ROWS, mask)
            np.testing.assert_allclose(mean, ROWS[SOME].mean(), 1e-6)


def as_if_loaded(layer):
    layer.build([None, 2, 3])
    function = tf.function(lambda r: layer(r), [tf.TensorSpec([None, 2, 3])], autograph=False)
    return lambda r: function(r)


@pytest.mark.parametrize(
    "make",
    [
        keras.layers.LayerNormalization,
        keras.layers.BatchNormalization,
        keras.layers.Softmax,
        lambda: keras.layers.LSTM(2),
        lambda: keras.layers.AveragePooling1D(2),
        lambda: as_if_loaded(keras.Sequential([keras.layers.Conv1D(2, 2), keras.layers.Dense(2)])),
        lambda: lambda r: tf.abs(tf.signal.fft(tf.complex(r, r))),
        lambda: lambda r: tw.boolean_mask(r, r > 1.5, size=2, batch_dims=1).values,
        lambda: keras.layers.Conv1D(2, 2),
        lambda: keras.layers.Dense(2, "gelu"),
        lambda: lambda r, attend=keras.layers.MultiHeadAttention(2, 2): attend(r, r),  # noqa: B008
        lambda: lambda r: tf.sort(r)[..., ::-1] / tf.cast(tf.shape(r)[1], r.dtype),
        lambda: lambda r: tf.gather(r, tf.argmax(r, 2), batch_dims=2),
        lambda: lambda r: tw.apply_where(r > 1.5, r, tf.math.log),
    ],
)
@pytest.mark.cpu
def test_common_row_wise_functions_are_not_taken_to_combine_rows(make):
    fn, x = make(), np.stack([ROWS, -ROWS], 1)
    expected = tw.batch_select(SOME, fn(x), 0)
    batched = tf.function(lambda *a: tf.vectorized_map(lambda p: tw.masked_map(fn, *p), a))
    np.testing.assert_allclose(batched(x[None], SOME[None])[0], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["elements", "rows", "product", "einsum"])
def test_an_infinite_gradient_of_a_captured_value_is_not_nan(mode, kind):
    def run(x, w):
        mask = x >= 1
        with tf.GradientTape() as tape:
            tape.watch(w)
            if kind == "elements":
                y = tw.apply_where(mask, x, lambda v: tf.sqrt(v - w), fill_value=0)
            elif kind == "rows":
                y = tw.masked_map(lambda r: tf.sqrt(r - w), x[:, None] * [[1.0, 1]], mask)
            elif kind == "einsum":

                def fn(r):
                    return tf.sqrt(tf.einsum("ij,j->ij", tf.reshape(r, [-1, 1]), -w[None]) + 5)

                y = tw.masked_map(fn, x, mask)
            else:
                column = tf.reshape(x, [-1, 1])
                y = tw.masked_map(lambda r: tf.sqrt(r @ tf.reshape(-w, [1, 1]) + 5), column, mask)
        return tape.gradient(y, w)

    assert (
        mode(
            run,
            np.float32([5, 0, 1] if kind in ("product", "einsum") else [1, 0, 5]),
            np.float32(1),
        )
        == -np.inf
    )


@pytest.mark.parametrize("name", xla_on_a_cpu(UNBATCHED[:3] + UNBATCHED[4:5]))
@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, tf.function, lambda f: lambda r, inner=tf.function(f): inner(r)],  # noqa: B008
    ids=["plain", "function", "nested"],
)
def test_batch_normalization_learns_from_the_selected_rows_alone(name, wrap):
    layer, twin = (keras.layers.BatchNormalization(momentum=0.5) for _ in range(2))
    layer.build(ROWS.shape)
    fn = wrap(lambda r: layer(r, training=True))

    def run(x, mask):
        x = tf.ensure_shape(x, [None, 3])
        return with_gradients(lambda: tw.masked_map(fn, x, mask), layer.gamma, layer.beta)

    for result in MODES[name](run, ROWS, NONE):
        assert not result.any()
    assert layer.moving_mean.numpy().tolist() == [0] * 3
    assert layer.moving_variance.numpy().tolist() == [1] * 3
    result = MODES[name](run, ROWS, SOME)[0]
    np.testing.assert_allclose(result[SOME], twin(ROWS[SOME], training=True), atol=1e-4)
    np.testing.assert_allclose(layer.moving_mean, twin.moving_mean, rtol=1e-5)


@pytest.mark.parametrize("name", UNBATCHED)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_branch_that_selects_nothing_changes_no_variable(name, is_nested):
    # TensorFlow keeps an int32 variable on the host, where XLA on a GPU cannot reach it.
    calls, generator = tf.Variable(0, dtype=tf.int64), tf.random.Generator.from_seed(1)
    before = generator.state.numpy()

    def count(v):
        calls.assign_add(1)
        return v + 0 * generator.normal([])

    inner = tf.function(count) if is_nested else count

    def run(x, mask):
        return tw.apply_where(mask, x, lambda v: inner(v)), tw.masked_map(inner, x, mask)

    MODES[name](run, ROWS[:, 0], NONE)
    assert calls == 0
    np.testing.assert_array_equal(generator.state, before)
    MODES[name](run, ROWS[:, 0], SOME)
    assert calls == 2


def test_an_eager_branch_that_cannot_be_traced_may_read_variables_but_not_write_them():
    scale = tf.Variable(2.0)
    scaled = tf.function(lambda v: v * scale)
    _, gradient = with_gradients(
        lambda: tw.apply_where(NONE, ROWS[:, 0], lambda v: scaled(v) + v.numpy()), scale
    )
    assert gradient == 0
    for write in scale.assign, tf.function(lambda value: scale.assign(value)):
        with pytest.raises(ValueError, match=r"may have changed a variable.*return at once"):
            tw.apply_where(NONE, ROWS[:, 0], lambda v, write=write: v.numpy() * write(3.0))


def test_an_eager_branch_that_selects_nothing_leaves_tensorflow_unpatched():
    scale = tf.Variable(2.0)
    tw.apply_where(NONE, ROWS[:, 0], lambda v: v * scale.assign(3.0))
    assert scale == 2
    assert type(scale).handle.fget.__module__.startswith("tensorflow.")


def test_a_v1_graph_changes_no_variable_either():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        mask, mean = tf.compat.v1.placeholder(tf.bool, [5]), tf.Variable(7.0)
        result = tw.masked_map(lambda r: r * mean.assign(tf.reduce_mean(r)), ROWS, mask)
        session.run(mean.initializer)
        for selected, expected in (NONE, 7), (SOME, ROWS[SOME].mean()):
            session.run(result, {mask: selected})
            np.testing.assert_allclose(session.run(mean), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["eager", "function", "xla"])
def test_a_layer_is_built_by_a_call_that_selects_nothing(name):
    layer = keras.layers.Dense(2, kernel_initializer="ones")
    assert not MODES[name](lambda x, m: tw.masked_map(layer, x, m), ROWS, NONE).any()
    assert layer.kernel.numpy().all()


def test_nothing_selected_gives_zero_where_a_capture_has_no_derivative(mode):
    def run(x, w):
        return with_gradients(lambda: tw.apply_where(x > 9, x, lambda v: v * tf.sqrt(w)), w)[1]

    assert mode(run, ROWS, np.float32(0)) == 0


def test_a_fill_value_may_enlarge_the_result(mode):
    result = mode(
        lambda x: tw.apply_where(x > 1, x, tf.negative, fill_value=[[7], [8]]), np.float32([1, 2])
    )
    assert result.tolist() == [[7, -2], [8, -2]]


@pytest.mark.parametrize("name", xla_on_a_cpu(["eager", "function", "xla", "vectorized"]))
def test_a_layer_with_a_loss(name):
    layer, twin = (
        keras.layers.Dense(2, kernel_initializer="ones", activity_regularizer="l2")
        for _ in range(2)
    )

    def run(x, mask):
        return tw.masked_map(layer, x, mask), tf.add_n(layer.losses)

    if name == "vectorized":
        with pytest.raises(ValueError, match="activity_regularizer"):
            MODES[name](run, ROWS, SOME)
        return
    result, loss = MODES[name](run, ROWS, SOME)
    np.testing.assert_allclose(result[SOME], twin(ROWS[SOME]), rtol=1e-6)
    np.testing.assert_allclose(loss, twin.losses[0], rtol=1e-6)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_function_with_a_variable_inside_vectorized_map(jit, depth):
    scale = tf.Variable(2.0)
    inner = tf.function(lambda r: r * scale)
    fn = inner if depth == 1 else lambda r: inner(r)
    x, mask = np.arange(12, dtype=np.float32).reshape(2, 2, 3), np.array([[1, 0], [0, 0]], bool)

    @tf.function(input_signature=[tf.TensorSpec([2, 2, None])], jit_compile=jit)
    def run(x):
        return with_gradients(
            lambda: vectorized(lambda r, m: tw.masked_map(fn, r, m), x, tf.constant(mask)), scale
        )

    result, gradient = run(x)
    np.testing.assert_array_equal(result, 2 * x * mask[..., None])
    assert gradient == 4 * 5


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["plain", "function"])
def test_a_jacobian_inside_xla_and_a_tape_outside(form, wrap):
    scale = tf.Variable(2.0)
    fn, x = wrap(lambda r: tf.math.log(r) * scale), tf.constant(ROWS * SOME[:, None])

    def function(x):
        return tw.masked_map(fn, x, SOME, chunk_size=2)

    def jacobians(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x)
        return tape.jacobian(result, [x, scale])

    compiled = tf.function(function, jit_compile=True)
    results = [
        *tf.function(jacobians, jit_compile=True)(x),
        *with_gradients(lambda: compiled(x), x, scale),
    ]
    expected = [*jacobians(x), *with_gradients(lambda: function(x), x, scale)]
    for result, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, want, rtol=1e-5)


@pytest.mark.parametrize("name", ["eager", "function", "xla", "portable_xla"])
@pytest.mark.parametrize("source", ["rows", "tensor", "variable"])
@pytest.mark.parametrize("mask", [SOME, NONE], ids=["some", "none"])
def test_forward_mode(name, source, mask):
    variable = tf.Variable(2.0)

    def run(x, mask, scale):
        primal = {"rows": x, "tensor": scale, "variable": variable}[source]
        with tf.autodiff.ForwardAccumulator(primal, tf.ones_like(primal)) as accumulator:
            results = [
                tw.masked_map(lambda r: tf.math.log(r) * scale * variable, x, mask, chunk_size=2),
                tw.apply_where(mask[:, None], x, lambda v: tf.math.log(v) * scale * variable),
            ]
        return accumulator.jvp(results)

    slopes = {"rows": 6 / ROWS, "tensor": 2 * np.log(ROWS), "variable": 3 * np.log(ROWS)}
    for result in MODES[name](run, ROWS * mask[:, None], mask, np.float32(3)):
        np.testing.assert_allclose(result, slopes[source] * mask[:, None], rtol=1e-5)


@pytest.mark.parametrize("chunk_size", [2**20, 2**31, 2**63 - 1])
def test_a_huge_chunk_size_with_an_unknown_length(chunk_size):
    result = MODES["xla_unknown_dims"](
        lambda x, m: tw.masked_map(tf.negative, x, m, chunk_size=chunk_size), ROWS, SOME
    )
    np.testing.assert_array_equal(result, -ROWS * SOME[:, None])
