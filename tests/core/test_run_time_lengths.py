"""Under XLA, what follows a result with no size is right, or else is refused."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes

pytestmark = pytest.mark.cpu  # Beside a GPU, most of these are refused.

# XLA computes scans and sums of more than 16 or 32 entries in another way.
ROWS = 40
X = np.random.default_rng(0).permutation(np.linspace(-2, 2, ROWS * 3)).reshape(ROWS, 3)
KEEPS = [np.arange(ROWS) % 7 < 4, np.arange(ROWS) % 13 == 2, np.ones(ROWS, bool)]


def count_of(v):
    return tf.shape(v)[0]


def images(v):
    return (v[:, :, None] * v[:, None])[..., None]


def ids(v):
    return tf.cast(tf.abs(v[:, 0]) * 4, tf.int32)


def in_float32(function):
    return lambda v: tf.cast(function(tf.cast(v, tf.float32)), v.dtype)


def written(write):
    def consume(v):
        TABLE.assign(tf.ones_like(TABLE))
        write(tf.stop_gradient(v), ids(v))
        return TABLE * tf.reduce_sum(v)

    return consume


TABLE = tf.Variable(np.ones((9, 3)))
KERNEL = np.linspace(-1, 1, 8).reshape(2, 2, 1, 2)
# These follow no repair, so one form is enough. Most exist only in float32.
TRUSTED = {
    "squeeze": lambda v: tf.squeeze(v[:, :1], 1),
    "select": lambda v: tf.compat.v1.where(v[:, 0] > 0, v, -v),
    "split": lambda v: tf.split(v, 3, 1)[1] * tf.split(v, [1, 2], 1)[1],
    "conv2d": lambda v: tf.nn.conv2d(images(v), KERNEL, 1, "SAME"),
    "conv3d": lambda v: tf.nn.conv3d(images(v)[:, None], KERNEL[None], [1] * 5, "SAME"),
    "depthwise": lambda v: tf.nn.depthwise_conv2d(images(v), KERNEL, [1] * 4, "SAME"),
    "conv along the rows": lambda v: tf.nn.conv1d(v[None], X[:3, :, None], 2, "SAME"),
    "max_pool along the rows": lambda v: tf.nn.max_pool1d(v[None], 3, 1, "SAME"),
    "avg_pool": lambda v: tf.nn.avg_pool2d(images(v), 2, 1, "SAME"),
    "resize": in_float32(lambda v: tf.image.resize(images(v), [5, 5])),
    "batch norm": in_float32(
        lambda v: tf.compat.v1.nn.fused_batch_norm(images(v), [2.0], [1.0])[0]
    ),
    "uniform": lambda v: v * tf.reduce_sum(tf.random.uniform(tf.shape(v), 1, 1, v.dtype)),
    "dropout": lambda v: tf.nn.experimental.stateless_dropout(v, 1e-15, [1, 2]),
    "l2_loss": tf.nn.l2_loss,
    "diagonals": lambda v: tf.linalg.diag(v) + tf.linalg.diag_part(images(v)[..., 0])[..., None],
    "band_part": lambda v: tf.linalg.band_part(tf.matmul(v, v, transpose_b=True), -1, 0),
    "inverse": lambda v: tf.linalg.inv(images(v)[..., 0] + np.eye(3)),
    "cross": lambda v: tf.linalg.cross(v, v * v),
    "reverse_sequence": lambda v: tf.reverse_sequence(v, ids(v) % 4, 1, 0),
    "segment product": lambda v: (
        tf.math.unsorted_segment_prod(tf.stop_gradient(v), ids(v), 9) * v[0]
    ),
    "scatters": lambda v: tf.tensor_scatter_nd_max(
        tf.tensor_scatter_nd_sub(X[:9], ids(v)[:, None], v), ids(v)[:, None], v
    ),
    "scatter_add": written(lambda v, i: TABLE.scatter_add(tf.IndexedSlices(v, i))),
    "scatter_update": written(lambda v, i: TABLE.scatter_update(tf.IndexedSlices(v * 0, i))),
    "scatter_nd_add": written(lambda v, i: TABLE.scatter_nd_add(i[:, None], v)),
    "searchsorted": lambda v: (
        tf.gather(v, tf.searchsorted(tf.sort(v[:, 0]), tf.reduce_min(v[:, :1], 0), "right") - 1)
        * tf.cast(tf.searchsorted(tf.sort(v[:, 0]), X[0] * 2), v.dtype)
    ),
    "in_top_k": in_float32(
        lambda v: v[:, 0] * tf.cast(tf.math.in_top_k(ids(v) % 3, v, 2), v.dtype)
    ),
    "tf.scan": lambda v: tf.scan(lambda total, row: total / 2 + row, v),
}
# Each takes the selected rows.
CONSUMERS = {
    "last": lambda v: v[-1],
    "last of a column": lambda v: v[:, 0][-1],
    "from the end": lambda v: v[-2:],
    "both ends negative": lambda v: v[-3:-1, 1:],
    "past both ends": lambda v: v[-100:100],
    "inner": lambda v: v[1:-1],
    "crossed ends": lambda v: v[2:-2],
    "head": lambda v: v[:2],
    "differences": lambda v: v[1:] - v[:-1],
    "ellipsis and new axes": lambda v: tf.transpose(v)[None, ..., -2, None],
    "reversed": lambda v: v[::-1],
    "steps": lambda v: v[1::2, ::-1],
    "steps back": lambda v: v[-2:0:-3],
    "index from the data": lambda v: v[-1 - tf.cast(v[0, 0] > 0, tf.int32)],
    "second half": lambda v: v[count_of(v) // 2 :],
    "tf.slice": lambda v: tf.slice(v, [1, 0], [-1, 2]),
    "tf.reverse": lambda v: tf.reverse(v, [0]),
    "roll": lambda v: tf.roll(v, [2, -1], [0, 1]),
    "sort": lambda v: tf.sort(v[:, 0]),
    "sort, then the last": lambda v: tf.sort(v[:, 0], direction="DESCENDING")[-1],
    "gather_nd": lambda v: tf.gather_nd(v, [[1], [0]]),
    "argsort": lambda v: tf.gather(v, tf.argsort(v[:, 0])),
    "top_k": lambda v: tf.math.top_k(v[:, 0], 2).values,
    "top_k of each column": lambda v: tf.math.top_k(tf.transpose(v), 2).values,
    "top_k of each row": lambda v: tf.math.top_k(v, 2).values,
    "cumsum": lambda v: tf.cumsum(v),
    "cumsum backwards": lambda v: tf.cumsum(v, reverse=True),
    "exclusive cumsum": lambda v: tf.cumsum(v, exclusive=True),
    "exclusive cumsum backwards": lambda v: tf.cumsum(v, exclusive=True, reverse=True),
    "cumsum of each row": lambda v: tf.cumsum(v, 1),
    "cumprod": lambda v: tf.math.cumprod(v, exclusive=True),
    "concat": lambda v: tf.concat([v, v * v], 0),
    "concat with a static part": lambda v: tf.concat([X[:2], v, X[:1]], 0),
    "concat of columns": lambda v: tf.concat([v, v * v], -1),
    "mean": lambda v: tf.reduce_mean(v, 0),
    "std": tf.math.reduce_std,
    "max": tf.reduce_max,
    "logsumexp": tf.reduce_logsumexp,
    "argmax": lambda v: tf.gather(v[:, 1], tf.argmax(v[:, 0])),
    "softmax": lambda v: tf.nn.softmax(v, 0),
    "ones_like": lambda v: tf.reduce_sum(tf.ones_like(v)) * v,
    "pad": lambda v: tf.pad(v, [[1, 2], [0, 0]]),
    "tile": lambda v: tf.tile(v, [2, 1]),
    "stack": lambda v: tf.stack([v, -v]),
    "matmul": lambda v: tf.matmul(v, v, transpose_a=True),
    "einsum": lambda v: tf.einsum("ij,kj->ik", v, v),
    "one_hot": lambda v: tf.one_hot(tf.argmax(v, 1), 3, dtype=v.dtype) * v,
    "relu": tf.nn.relu,
}


def with_gradient(function, x, *rest):
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = function(x, *rest)
        # Weights that differ by position show a gradient that lands in the wrong place.
        flat = tf.reshape(result, [-1])
        loss = tf.reduce_sum(flat * tf.cast(tf.range(tf.size(flat)) + 1, flat.dtype))
    return result, tf.convert_to_tensor(tape.gradient(loss, x))


def compiled(function):
    return tf.function(function, jit_compile=True, autograph=False)


def check(consume, tolerance):
    def function(x, keep):
        return consume(tw.boolean_mask(x, keep))

    inside = compiled(lambda x, keep: with_gradient(function, x, keep))
    for keep in KEEPS:
        inputs = tf.constant(X), tf.constant(keep)
        expected = with_gradient(lambda x, k: consume(tf.boolean_mask(x, k)), *inputs)
        for result, want in zip(inside(*inputs), expected, strict=True):
            atol = tolerance * np.abs(want).max(initial=1)
            np.testing.assert_allclose(result, want, 0, atol, strict=True)


@pytest.mark.parametrize("consume", CONSUMERS.values(), ids=CONSUMERS)
def test_a_consumer_has_the_eager_value_and_gradient(form, consume):
    check(consume, 1e-10)


@pytest.mark.parametrize("consume", TRUSTED.values(), ids=TRUSTED)
def test_a_trusted_op_has_the_eager_value_and_gradient(consume):
    check(consume, 1e-4)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tw.boolean_mask(x, x > 2)[-1], 4),
        (lambda x: tw.unique(x).values[-1], 5),
        (lambda x: tw.unique(x).counts[-3], 2),
        (lambda x: tw.argwhere(x > 2)[-1, 0], 2),
        (lambda x: tw.where_v2(x > 2)[-1, 0], 2),
        (lambda x: tw.nonzero(x > 2)[0][-1], 2),
        (lambda x: tw.boolean_mask(x, x > 9)[-2:], []),
        (lambda x: tw.boolean_mask(x, x > 9)[::-1], []),
        (lambda x: tf.range(tw.boolean_mask(x, x > 2, size=3).count), [0, 1]),
        (lambda x: tf.range(tw.argwhere(x > 2, size=1).count)[-1], 1),
        (lambda x: tf.range(tw.unique(x, size=4).count), [0, 1, 2]),
        (lambda x: tf.range(tw.boolean_mask([x, x], [x, x], size=1, batch_dims=1)[1][1])[-1], 3),
        (lambda x: (lambda p: p.values[: p.count][-1])(tw.boolean_mask(x, x > 2, size=3)), 4),
    ],
)
def test_every_source_of_a_length(form, function, expected):
    assert compiled(function)(tf.constant([5, 1, 4, 1])).numpy().tolist() == expected


def test_the_count_of_a_graph_order_is_a_size():
    edges = tf.constant([[0, 0, 0], [1, 0, 0], [0, 0, 1]])
    result = compiled(lambda a: tf.range(tw.topological_sort(a).count))(edges)
    assert result.numpy().tolist() == [0, 1]


@pytest.mark.parametrize("keep", [[1, 0, 0, 1], [0, 1, 0, 0]])
def test_the_gradient_of_a_product_with_a_static_vector(form, keep):
    def run(x, keep):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(tw.boolean_mask(x, keep) * [2, 9])
        return total, tape.gradient(total, x)

    total, gradient = compiled(run)(tf.constant([1.0, 2, 3, 4]), tf.constant(keep))
    expected = {1: (22, [0, 11, 0, 0]), 2: (38, [2, 0, 0, 9])}[sum(keep)]
    assert (float(total), gradient.numpy().tolist()) == expected


def test_a_length_is_followed_out_of_a_function_that_was_traced_before(form):
    pick = tf.function(lambda x: tw.boolean_mask(x, x > 2))
    x = tf.constant([5, 1, 4, 1])
    pick(x)
    for _ in range(2):
        assert compiled(lambda x: pick(x)[-1])(x) == 4
    assert compiled(lambda x: tf.cond(x[0] > 0, lambda: pick(x), lambda: pick(-x))[-1])(x) == 4


@pytest.mark.parametrize(
    ("consume", "op"),
    [
        (tf.linalg.diag, "MatrixDiagV3"),
        (lambda v: tf.pad(v, [[1, 1]], "REFLECT"), "MirrorPad"),
        (lambda v: tf.unique(v).y, "Unique"),
        (tf.function(lambda v: v[-1]), "StridedSlice"),
        (tf.squeeze, "Squeeze"),
        (lambda v: tf.nn.avg_pool1d(v[None, :, None], 3, 1, "SAME"), "AvgPool"),
    ],
)
def test_what_cannot_be_repaired_is_refused_and_works_with_a_size(form, consume, op):
    def run(**size):
        function = compiled(lambda x: consume(tf.nest.flatten(tw.boolean_mask(x, x, **size))[0]))
        return function(tf.constant([3.0, 0, 5, 4]))

    with pytest.raises(ValueError, match=f"reaches {op}.*Pass size="):
        run()
    np.testing.assert_allclose(run(size=3), consume(tf.constant([3.0, 5, 4])), 1e-6)


def test_one_hit_of_argwhere_is_squeezed_along_an_axis_or_refused(form):
    def total(**axis):
        def function(x):
            return tf.reduce_sum(
                tf.gather([[1, 2], [3, 4]], tf.squeeze(tw.argwhere(x > 2), **axis)), 0
            )

        return compiled(function)(tf.constant([0, 5])).numpy().tolist()

    assert total(axis=1) == [3, 4]
    with pytest.raises(ValueError, match=r"an axis to tf\.squeeze"):
        total()


def test_a_loaded_model_is_checked_when_it_is_compiled(form, tmp_path):
    def last(x):
        return tw.boolean_mask(x, x > 2)[-1]

    module, specs = tf.Module(), [tf.TensorSpec([4], tf.int32)]
    module.plain = tf.function(last, specs, autograph=False)
    module.compiled = tf.function(last, specs, autograph=False, jit_compile=True)
    tf.saved_model.save(module, tmp_path, signatures={})
    code = """
        import sys, pytest, tensorflow as tf, tf_where
        model, x = tf.saved_model.load(sys.argv[1]), tf.constant([5, 1, 4, 1])
        assert model.plain(x) == model.compiled(x) == 4
        with pytest.raises(ValueError, match="Pass size="):
            tf.function(lambda x: model.plain(x), jit_compile=True, autograph=False)(x)
    """
    processes.run_code(code, tmp_path)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, v: v * [2.0, 9.0], "does not broadcast"),
        (lambda x, v: tw.where_v2(v > 3, v, tw.boolean_mask(x, x > 3)), "do not broadcast"),
        (lambda x, v: tw.is_dag(v[:, None] > tw.boolean_mask(x, x > 3)), "must be square"),
        (
            lambda x, v: with_gradient(lambda x: v * tw.boolean_mask(x, x > 4), x),
            "gradient of a length of 1. Pass size=",
        ),
    ],
)
def test_lengths_that_do_not_fit_are_an_error(function, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        compiled(lambda x: function(x, tw.boolean_mask(x, x > 2)))(tf.constant([5.0, 3, 4, 1]))


@pytest.mark.parametrize(
    "combine",
    [
        tf.subtract,
        lambda v, w: v[1:] * v[2:] * tf.reduce_sum(w),
        lambda v, w: tw.where_v2(v > 3, v, w),
        lambda v, w: tf.add_n([v, w]),
        lambda v, w: tf.broadcast_to(v, tf.shape(w)),
        lambda v, w: tf.stack([v, w]),
        lambda v, w: tf.concat([v[:, None], w[:, None]], 1),
        lambda v, w: v[None] @ w[:, None],
        lambda v, w: tf.einsum("i,i->", v, w),
    ],
)
def test_two_lengths_that_differ_are_an_error(form, combine):
    def function(x):
        return combine(tw.boolean_mask(x, x > 0), tw.boolean_mask(x, x > 1))

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"do not (match|broadcast)"):
        compiled(function)(tf.constant([5.0, 3, 4, 1, 0]))


def test_a_mask_of_another_length_is_an_error(form):
    def function(x):
        return tw.boolean_mask(tw.boolean_mask(x, x > 0), tw.boolean_mask(x, x > 1), size=2).values

    function = compiled(function)
    assert function(tf.constant([5, 3, 4, 0])).numpy().tolist() == [5, 3]
    with pytest.raises(tf.errors.InvalidArgumentError, match="match"):
        function(tf.constant([5, 3, 4, 1]))


def test_two_lengths_combine_if_they_are_equal_or_one_is_1():
    function = compiled(lambda x, a, b: tw.boolean_mask(x, a) - tw.boolean_mask(x, b))
    x, pair = tf.constant([5, 3, 1]), tf.constant([1, 1, 0])
    assert function(x, pair, tf.constant([0, 1, 1])).numpy().tolist() == [2, 2]
    assert function(x, pair, tf.constant([0, 0, 1])).numpy().tolist() == [4, 2]
    assert function(x, tf.constant([0, 0, 1]), pair).numpy().tolist() == [-4, -2]


@pytest.mark.parametrize(
    ("take", "expected"),
    [
        (lambda v: v[2], 4),
        (lambda v: v[-3], 5),
        (lambda v: tf.math.top_k(v, 3).values, [5, 4, 3]),
        (lambda v: tf.slice(v, [1], [2]), [3, 4]),
        (lambda v: tf.reshape(v, [3, 1]), [[5], [3], [4]]),
    ],
)
def test_taking_more_than_a_length_holds_is_an_error(take, expected):
    function = compiled(lambda x: take(tw.boolean_mask(x, x)))
    assert function(tf.constant([5, 3, 4])).numpy().tolist() == expected
    with pytest.raises(tf.errors.InvalidArgumentError, match="length that depends on the data"):
        function(tf.constant([5, 0, 4]))


def test_a_size_may_come_from_values_that_passed_through_a_run_time_length():
    code = """
        import ctypes, tensorflow as tf, tf_where as tw
        # XLA reads a size that it never set. With M_PERTURB, glibc makes sure that this is junk.
        ctypes.CDLL(None).mallopt(-6, 165)
        x = tf.constant([3.0, 1, -1, 3, 2, 0, 7])
        ours, stock = (lambda v, m=m: m(v, v > 1) for m in (tw.boolean_mask, tf.boolean_mask))
        distinct = lambda v: tw.unique(v, size=5).values
        table = lambda v: v[:, None] * tf.constant([1.0, -1, 2]) + v[:, None]
        total = lambda v: tf.reduce_sum(table(v), 0)
        head = lambda padded: padded.values[: padded.count]
        functions = [
            lambda x: ours(distinct(ours(x))),
            lambda x: stock(distinct(ours(x))),
            lambda x: ours(distinct(stock(x))),
            lambda x: stock(distinct(stock(x))),
            lambda x: ours(tf.function(total)(ours(x))),
            lambda x: x[: tf.reduce_sum(tf.cast(distinct(ours(x)) > 2, tf.int32))],
            lambda x: head(tw.boolean_mask(*[distinct(ours(x))] * 2, size=4)),
            lambda x: ours(tw.reduce_max(table(ours(x)), 0, where=[1, 1, 0])),
            lambda x: stock(total(ours(x))),
            lambda x: tf.where(table(ours(x)) > 5),
        ]
        for function in functions:
            with tw.portable():
                result = tf.function(function, jit_compile=True, autograph=False)(x)
            print(result.numpy().tolist() == function(x).numpy().tolist())
    """
    assert processes.run_code(code).split() == ["True"] * 10


def test_a_fence_leaves_nothing_in_the_compiled_program():
    function = compiled(lambda x: tf.sin(tf.reduce_sum(tw.boolean_mask(x, x[:, 0]), 0)))
    program = function.experimental_get_compiler_ir(tf.ones([4, 3]))
    assert "[1000004]" in program("hlo")
    assert "[1000004]" not in program("optimized_hlo")


@pytest.mark.parametrize(
    ("consume", "gradient"),
    [
        (lambda v: tw.masked_map(tf.square, v, v > 1), [6, 0, 0, 4]),
        (lambda v: tw.masked_map(tf.square, v, v > 1, chunk_size=2), [6, 0, 0, 4]),
        (lambda v: tf.cumsum(v, exclusive=True), [2, 0, 1, 0]),
    ],
)
def test_a_tape_outside_gets_zeros_from_a_length_of_0(form, consume, gradient):
    function = compiled(lambda x: consume(tw.boolean_mask(x, x > 0)))
    for x, expected in ([-1.0] * 4, [0] * 4), ([3.0, -1, 1, 2], gradient):
        x = tf.Variable(x)
        with tf.GradientTape() as tape:
            result = function(x.value())
        assert tape.gradient(result, x).numpy().tolist() == expected


def test_xla_still_drops_the_assertions_of_other_code():
    def function(x):
        with tf.control_dependencies([tf.debugging.Assert(x > 9, ["too", "small", x])]):
            return x + 1

    assert compiled(function)(tf.constant(1)) == 2


def test_a_function_may_return_one_result_twice_and_have_the_tape_outside():
    code = """
        import contextlib, numpy as np, tensorflow as tf, tf_where as tw
        x = tf.constant([1.0, -9, 2, 0])
        pick = lambda x: tw.boolean_mask(x, x > -5)
        functions = [
            lambda x: tf.exp(pick(x)),
            lambda x: (lambda v: tw.apply_where(v > 0, v, tf.math.log))(pick(x)),
            lambda x: (lambda v: (v, v, tf.identity(v), tf.exp(v), tf.exp(v)))(pick(x)),
        ]

        def run(function):
            with tf.GradientTape() as tape:
                tape.watch(x)
                result = function(x)
            return tf.nest.flatten([result, tape.gradient(result, x)])

        for block in contextlib.nullcontext, tw.portable:
            for function in functions:
                with block():
                    results = run(tf.function(function, jit_compile=True, autograph=False))
                for result, want in zip(results, run(function), strict=True):
                    np.testing.assert_allclose(result, want, rtol=1e-6, strict=True)
    """
    processes.run_code(code)


def test_auto_clustering_leaves_run_time_lengths_to_tensorflow():
    code = """
        import contextlib, tensorflow as tf, tf_where as tw
        from tensorflow.python.eager import context
        x = tf.constant([3.0, 1, 5, 1])
        last = lambda v: (v * 3 - v * 2)[-1] * 2 + 1
        pick = lambda x: tw.boolean_mask(x * 2 - x, x > 2)
        nested, jit = tf.function(pick), tf.function(pick, jit_compile=True)
        functions = [
            lambda x: last(tw.unique(x * 2 - x).values),
            lambda x: last(pick(x)),
            lambda x: last(nested(x)),
            lambda x: last(jit(x)),
            lambda x: last(tf.function(lambda x: jit(x))(x)),
            lambda x: last(tf.cond(x[0] > 0, lambda: pick(x), lambda: pick(-x))),
            lambda x: last(tf.gather(x, tw.nonzero(x * 2 > 4)[0])),
            lambda x: last(tf.cast(tf.range(tw.argwhere(x * 2 > 4, size=3).count) + 4, "float32")),
        ]
        context.enable_run_metadata()
        for block in contextlib.nullcontext, tw.portable:
            with block():
                print([float(tf.function(f, autograph=False)(x)) for f in functions])
        print("_XlaRun" in str(context.export_run_metadata()))
    """
    flags = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"
    lines = processes.run_code(code, TF_XLA_FLAGS=flags).splitlines()
    assert lines == [str([11.0] * 8)] * 2 + ["True"]
