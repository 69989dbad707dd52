"""The contract of attention, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays, processes
from tests.attention.reference import Case, assert_close
from tests.modes import allowing_tf32, native_ops, to_numpy, vectorized


def with_everything(dtype=np.float64):
    rng = np.random.default_rng(0)
    case = Case.random(rng, dtype=dtype)
    left_padding = np.arange(6) >= np.array([1, 2])[:, None, None, None]
    case.masks = left_padding, arrays.random_mask(rng, (4, 5, 6), 0.8)
    case.bias = rng.normal(size=(4, 1, 6)).astype(dtype)
    case.bias[0] = case.bias[1, :, 2] = -np.inf
    case.segment_ids = np.array([[0, 0, 0, 0, 1]] * 2), np.array([[0, 0, 0, 0, 1, 1]] * 2)
    case.options = {"is_causal": True, "local_window_size": (2, 1)}
    return case


def test_every_argument_at_once_with_nan_in_the_padding(mode):
    case = with_everything()
    case.options["soft_cap"] = 1.5
    assert_close(mode(case.run, *case.poisoned().arrays()), case.expected())


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32], ids=arrays.dtype_name)
@pytest.mark.parametrize("jit", [False, True])
def test_narrow_dtypes(form, jit, dtype):
    case = with_everything(dtype.as_numpy_dtype)
    found = tf.function(case.run, jit_compile=jit, autograph=False)(
        *map(tf.constant, case.poisoned().arrays())
    )
    assert {each.dtype for each in found} == {dtype}
    assert_close(to_numpy(found), case.expected(), 2e-2 if dtype.size == 2 else allowing_tf32(1e-5))


def test_no_mask_and_decoding(mode):
    case = Case.random(np.random.default_rng(0), t=1)
    assert_close(mode(case.run, *case.arrays()), case.expected())


@pytest.mark.parametrize("offset", [2, -1, [3, 0]], ids=str)
def test_every_argument_with_an_offset(mode, offset):
    case = with_everything()
    case.options["query_offset"] = offset
    assert_close(mode(case.run, *case.poisoned().arrays()), case.expected())


def test_a_cache_is_read_as_far_as_it_is_filled(mode):
    def run(x, filled):
        options = {"is_causal": True, "local_window_size": 2}
        cache = tf.where(tf.range(6)[:, None, None] <= filled[:, None, None, None], x, np.nan)
        last = tf.gather(x, filled[:, None], batch_dims=1)
        return (
            tw.dot_product_attention(last, cache, cache, query_offset=filled, **options),
            tf.gather(tw.dot_product_attention(x, x, x, **options), filled[:, None], batch_dims=1),
        )

    x = np.random.default_rng(0).normal(size=(2, 6, 2, 3))
    step, whole = mode(run, x, np.int32([4, 1]))
    np.testing.assert_allclose(step, whole, strict=True, equal_nan=False)


@pytest.mark.parametrize(
    ("offset", "window", "mean"),
    [
        (2**63 - 1, (None, 2**63 - 1), 2),
        (2**63 - 1, (2**63 - 3, 0), 3),
        (-(2**63), (2**63 - 1, 2**63 - 1), 0),
        (-(2**40), (0, 2**40), 1),
    ],
)
def test_no_position_overflows(form, offset, window, mean):
    value = tf.reshape([1.0, 2.0, 3.0], [1, 3, 1, 1])
    options = {"query_offset": np.int64(offset), "local_window_size": window}
    result = tw.dot_product_attention(0 * value[:, :1], value, value, **options)
    np.testing.assert_allclose(result, np.full([1, 1, 1, 1], mean), 1e-6)


def test_packed_sequences_are_separate_calls(mode):
    def run(x, ids):
        parts = [tw.dot_product_attention(p, p, p, is_causal=True) for p in (x[:, :2], x[:, 2:])]
        return tw.dot_product_attention(x, x, x, is_causal=True, segment_ids=ids), tf.concat(
            parts, 1
        )

    packed, joined = mode(
        run, np.random.default_rng(0).normal(size=(1, 4, 2, 3)), np.array([[0, 0, 1, 1]])
    )
    np.testing.assert_allclose(packed, joined, strict=True)


@pytest.mark.parametrize("side", ["batch", "t", "s", "depth", "value_depth"])
@pytest.mark.parametrize("jit", [False, True])
def test_an_empty_dimension(form, jit, side):
    case = Case.random(np.random.default_rng(0), **{side: 0})
    case.bias = np.zeros(case.sides[2:])
    found = tf.function(case.run, jit_compile=jit, autograph=False)(
        *map(tf.constant, case.arrays())
    )
    assert_close(found, case.expected())


@pytest.mark.parametrize("index", range(9))
def test_one_input_alone_is_batched(index):
    case = with_everything()
    tensors = list(map(tf.constant, case.arrays()))
    batch = tf.stack([tensors[index], tf.reverse(tensors[index], [-1])])

    def run(tensor):
        return case.run(*tensors[:index], tensor, *tensors[index + 1 :])

    found = to_numpy(vectorized(run, batch))
    for i in range(2):
        assert_close([each[i] for each in found], to_numpy(run(batch[i])))


def test_arguments_as_people_pass_them(form):
    case = Case.random(np.random.default_rng(0), 2, 3, 3, 2, 2, dtype=np.float32)
    case.masks, case.segment_ids = (
        (np.array([True, False, True]),),
        (np.array([[0, 1, 1]] * 2),) * 2,
    )
    case.options["local_window_size"] = 1, 5
    q, k, v, ids = case.query, case.key, case.value, [[0, 1, 1]] * 2
    for inputs in (q, k, v), (q.tolist(), tf.Variable(k), v.astype(float)):
        for mask in (
            [1, 0, 2],
            (True, False, True),
            ((1, 0, 1),) * 3,
            (None, tf.constant([1.0, 0, 1])),
        ):
            for segments in (
                ids,
                (0, 1, 1),
                ((0, 1, 1),) * 2,
                (ids, np.array(ids)),
                [tf.constant(ids)] * 2,
            ):
                found = tw.dot_product_attention(
                    *inputs, 0, mask, segment_ids=segments, local_window_size=[1, None]
                )
                assert_close([found], case.expected()[:1], 1e-5)


@pytest.mark.parametrize(
    "window", [np.array([1, 0]), tf.constant([1, 0]), np.int8([1, 0]).tolist()]
)
def test_a_window_may_be_an_array(form, window):
    case = Case.random(np.random.default_rng(0))
    case.options["local_window_size"] = window
    assert_close(case.eagerly(), case.expected())


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=arrays.dtype_name)
def test_a_float32_bias_is_not_rounded_to_a_half_type(form, dtype):
    rng = np.random.default_rng(0)
    case = Case.random(rng, dtype=dtype.as_numpy_dtype)
    case.bias = np.float32(rng.normal(size=(5, 6)) - 3000)
    found = case.eagerly()
    assert [each.dtype for each in found] == [dtype.as_numpy_dtype] * 4 + [np.float32]
    assert_close(found, case.expected(), 2e-2)
    from_numpy = tw.dot_product_attention(case.query, case.key, case.value, np.float64(case.bias))
    arrays.assert_same_bits(from_numpy, found[0])


def test_an_infinite_value_reaches_only_the_queries_that_see_it(mode):
    def run(value):
        zeros = tf.zeros_like(value)
        return tw.dot_product_attention(zeros, zeros, value, segment_ids=[[0, 1, 2, 3, 3]])

    value = np.float32([1, np.inf, -np.inf, np.inf, -np.inf]).reshape(1, 5, 1, 1)
    np.testing.assert_array_equal(mode(run, value).ravel(), [1, np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("name", ["query", "key", "value", "grad"])
def test_a_nan_stays_in_its_segment(mode, name):
    case = Case.random(np.random.default_rng(0), t=6)
    case.bias, case.segment_ids = np.zeros((6, 6)), (np.array([[0, 0, 0, 1, 1, 1]] * 2),) * 2
    wanted = case.expected()
    getattr(case, name)[:, 4] = np.nan
    found = mode(case.run, *case.arrays())
    assert np.isnan(found[1][:, 4]).all()
    assert_close(*([t[:, :3] for t in each] for each in (found, wanted)))


@pytest.mark.cpu
def test_a_check_of_numerics_passes_beside_a_query_that_sees_nothing():
    case = Case.random(np.random.default_rng(0))
    case.masks = (np.arange(5)[:, None] < 2,)
    tf.debugging.enable_check_numerics()
    try:
        assert_close(case.eagerly(), case.expected())
    finally:
        tf.debugging.disable_check_numerics()


@pytest.mark.cpu
def test_static_shapes_are_kept_and_portable_graphs_are_stock(form):
    specs = [
        tf.TensorSpec(shape) for shape in ([None, 7, 4, 8], [None, None, 2, 8], [None, None, 2, 5])
    ]
    graph = tf.function(tw.dot_product_attention).get_concrete_function(*specs).graph
    assert graph.outputs[0].shape.as_list() == [None, 7, 4, 5]
    assert bool(native_ops(graph)) == (form == "native")


@pytest.mark.cpu
def test_results_have_the_same_bits_on_any_thread_count():
    code = """
        import hashlib, numpy as np
        from tests.attention.reference import Case
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        for sizes in (1, 900, 900, 1, 1), (3, 300, 300, 6, 3), (2, 1, 5000, 4, 2):
            case = Case.random(rng, *sizes, 32, 32, np.float32)
            case.bias = rng.normal(size=sizes[2]).astype(np.float32)
            case.options = {"is_causal": sizes[1] > 1, "dropout_rate": 0.1, "seed": [1, 2]}
            for each in case.eagerly():
                digest.update(each.tobytes())
        print(digest.hexdigest())
    """
    assert len({processes.run_code(code, TF_NUM_INTRAOP_THREADS=n) for n in ("1", "7")}) == 1


def test_a_long_causal_sequence_takes_little_memory():
    code = """
        import numpy as np, tensorflow as tf
        from benchmarks.common.memory import resident_growth
        from tests.attention.reference import Case

        def run(length):
            rng = np.random.default_rng(0)
            case = Case.random(rng, 1, length, length, 1, 1, 32, 32, np.float32)
            case.options["is_causal"] = True
            assert all(np.isfinite(each).all() for each in case.eagerly())

        run(100)
        print(resident_growth(lambda: run(20_000)))
    """
    assert int(processes.run_code(code, CUDA_VISIBLE_DEVICES="")) < 100e6
