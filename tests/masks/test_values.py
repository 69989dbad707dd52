"""Coordinates and masks, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays, references
from tests.arrays import as_lists, assert_same_bits, random_bits, random_mask
from tests.modes import (
    MODES,
    SHAPE_ERRORS,
    modes_with_xla_on_a_cpu,
    native_ops,
    raising_modes,
    unbatched_modes,
    unsized_modes,
    xla_on_a_cpu,
)

T, F = True, False
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
UNEVEN = np.array([[T, F, T], [F, T, F]])
ops = tf.load_op_library(tw.build_info()["library"])


def test_a_known_count_gives_a_static_shape(mode):
    def find(mask):
        result = tw.argwhere(mask, size=2)
        assert result.values.shape.as_list() == [2, mask.shape.rank]
        return result

    assert as_lists(mode(find, np.array([T, F, T, F]))) == ([[0], [2]], 2)


def test_padding_and_truncation_are_never_ambiguous(mode):
    inputs = np.array([[0, 0, 0], [1, 0, 0], [1, 2, 3]])
    results = mode(lambda *rows: [tw.argwhere(row, size=2) for row in rows], *inputs)
    assert as_lists(results) == [([[-1], [-1]], 0), ([[0], [-1]], 1), ([[0], [1]], 3)]


def test_a_filter_per_row_packs_left(mode):
    result = mode(lambda x, m: tw.boolean_mask(x, m, batch_dims=1, size=3), X, UNEVEN)
    assert as_lists(result) == ([[1, 3, 0], [5, 0, 0]], [2, 1])


@pytest.mark.parametrize("density", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("axis", "batch_dims", "size"), [(0, 0, 4), (-3, 0, 30), (2, 1, 5), (2, 2, 0)]
)
def test_sized_forms_match_numpy(mode, axis, batch_dims, size, density):
    rng = np.random.default_rng(0)
    tensor, fill, first = random_bits(rng, (2, 3, 4, 5), tf.float32), np.float32(-0.0), axis % 4
    mask = random_mask(rng, tensor.shape[:batch_dims] + tensor.shape[first : first + 2], density)
    options = {"size": size, "batch_dims": batch_dims}

    def run(tensor, mask, fill):
        return tw.boolean_mask(tensor, mask, axis, fill_value=fill, **options), tw.argwhere(
            mask, **options
        )

    picked, found = mode(run, tensor, mask, fill)
    assert_same_bits(
        picked.values, references.boolean_mask(tensor, mask, first, size, fill, batch_dims)
    )
    assert_same_bits(found.values, references.argwhere(mask, size, -1, batch_dims))
    for count in (picked.count, found.count):
        assert_same_bits(count, references.count_true(mask, batch_dims))


@modes_with_xla_on_a_cpu()
def test_every_dtype_survives_a_round_trip(mode):
    dtypes = arrays.NUMBERS + ([] if mode.xla else [tf.string])
    if not (mode.portable and mode.static):  # Stock ops cannot tile these.
        dtypes += [tf.qint8, *arrays.FLOAT8]
    rng = np.random.default_rng(0)
    mask = random_mask(rng, (7, 9))
    tensors = [random_bits(rng, (7, 9, 2), dtype) for dtype in dtypes]

    def round_trips(mask, *tensors):
        return [tw.boolean_unmask(tw.boolean_mask(t, mask, size=70), mask) for t in tensors]

    for result, tensor in zip(mode(round_trips, mask, *tensors), tensors, strict=True):
        zero = np.array(b"", object) if tensor.dtype == object else np.zeros((), tensor.dtype)
        assert_same_bits(result, references.select(mask[..., None], tensor, zero))


def test_unmask_takes_exact_rows_and_more_or_fewer_padded_ones(mode):
    def run(values, mask):
        return [
            tw.boolean_unmask(values, mask, fill_value=-1),
            tw.boolean_unmask(tw.Padded(tf.concat([values, values], 0), 6), mask),
            tw.boolean_unmask(tw.Padded(values[:2], 3), mask, fill_value=-1),
            tw.boolean_unmask(tw.Padded(values, 1), mask, fill_value=[[-1], [-2]]),
        ]

    assert as_lists(mode(run, np.array([7, 8, 9]), UNEVEN)) == [
        [[7, -1, 8], [-1, 9, -1]],
        [[7, 0, 8], [0, 9, 0]],
        [[7, -1, 8], [-1, -1, -1]],
        [[7, -1, -1], [-2, -2, -2]],
    ]


def test_a_fill_value_may_be_a_row_and_a_size_a_tensor(mode):
    def run(x, mask, fill):
        return tw.boolean_mask(x, mask, size=tf.shape(x)[0] + 1, fill_value=fill)

    assert as_lists(mode(run, X, np.array([F, T]), -X[0])) == ([[4, 5, 6], *[[-1, -2, -3]] * 2], 1)


def test_empty_inputs_and_rank_zero(mode):
    def run(empty, mask, scalar):
        return [
            tw.boolean_mask(empty, mask, size=2, fill_value=5),
            tw.argwhere(empty, size=1),
            tw.argwhere(scalar, size=2),
            tw.argwhere(empty, size=1, batch_dims=1),
        ]

    results = mode(run, np.zeros((0, 3)), np.zeros(0, bool), np.array(3.0))
    assert as_lists(results[:3]) == [([[5] * 3] * 2, 0), ([[-1, -1]], 0), ([[], []], 1)]
    assert (results[3].values.shape, results[3].count.shape) == ((0, 1, 1), (0,))


def test_nonzero_gives_a_vector_for_each_dimension(mode):
    result = mode(lambda a: tw.nonzero(tf.ensure_shape(a, [2, 3]), size=4), UNEVEN)
    assert as_lists(result) == (([0, 0, 1, -1], [0, 2, 1, -1]), 3)


@unsized_modes
def test_unsized_forms_match_numpy(mode):
    def run(x, mask, columns):
        return [
            tw.boolean_mask(x, mask),
            tw.boolean_mask(x, columns, axis=-1),
            tw.argwhere(mask),
            tw.where_v2(~mask),
            *tw.nonzero(tf.ensure_shape(mask, [2, 3])),
            tw.boolean_unmask(tw.boolean_mask(x, mask) * 2, mask),
            tf.reduce_mean(tw.boolean_mask(x, mask)),
            tw.boolean_mask(x[:0], columns[:0]),
        ]

    expected = [
        X[UNEVEN],
        X[:, [0, 2]],
        np.argwhere(UNEVEN),
        np.argwhere(~UNEVEN),
        *np.nonzero(UNEVEN),
    ]
    expected += [X * 2 * UNEVEN, np.float32(3), X[:0]]
    for result, want in zip(mode(run, X, UNEVEN, UNEVEN[0]), expected, strict=True):
        assert_same_bits(result, want)


@unbatched_modes
def test_rank_zero_gives_one_row_or_none(mode):
    if mode.xla:
        with pytest.raises(SHAPE_ERRORS, match="Pass a size"):
            mode(tw.argwhere, np.array(True))
    else:
        assert [mode(tw.argwhere, np.array(a)).shape for a in (2, 0)] == [(1, 0), (0, 0)]


@unsized_modes
def test_a_filtered_tensor_can_be_filtered_again(mode):
    def run(x):
        odd = tw.boolean_mask(x, x % 2)
        return (
            tw.boolean_mask(odd, odd > 1),
            tw.argwhere(odd - 3),
            tw.boolean_mask(odd, odd, size=4),
        )

    assert as_lists(mode(run, X)) == ([3, 5], [[0], [2]], ([1, 3, 5, 0], 3))


def test_coordinates_at_a_rank_above_the_stock_limit(form):
    mask = np.random.default_rng(0).random((2, 1, 2) * 4) < 0.3
    assert_same_bits(tw.argwhere(mask), np.argwhere(mask))


@pytest.mark.parametrize("jit", [False, True])
def test_uneven_rows_in_vectorized_map(form, jit):
    def masked_sum(row):
        return tf.reduce_sum(tw.boolean_mask(*row, size=3).values)

    @tf.function(jit_compile=jit)
    def run(x, mask):
        def table(pair):
            return tf.vectorized_map(masked_sum, pair, fallback_to_while_loop=False)

        tables = tf.stack([x, 10 * x]), tf.stack([mask, ~mask])
        return tf.vectorized_map(table, tables, fallback_to_while_loop=False)

    assert run(X, UNEVEN).numpy().tolist() == [[4, 5], [20, 100]]


def test_vectorized_map_shares_a_mask_and_batches_fill_values(form):
    def run(row):
        x, fill = row
        return [
            tw.boolean_mask(x, UNEVEN[0]),
            tw.boolean_mask(X, UNEVEN, size=2, batch_dims=1, fill_value=x[0]).values,
            tw.argwhere(UNEVEN[1], size=2, fill_value=fill).values,
            tw.boolean_unmask([7], UNEVEN[1], fill_value=fill),
        ]

    results = tf.vectorized_map(run, (X, tf.constant([-1, -2])), fallback_to_while_loop=False)
    assert [each.numpy().tolist() for each in results] == [
        [[1, 3], [4, 6]],
        [[[1, 3], [5, 1]], [[1, 3], [5, 4]]],
        [[[1], [-1]], [[1], [-2]]],
        [[-1, 7, -1], [-2, 7, -2]],
    ]


def test_vectorized_map_without_a_size_asks_for_one():
    with pytest.raises(Exception, match="Pass one size"):
        tf.vectorized_map(tw.argwhere, tf.constant(UNEVEN), fallback_to_while_loop=False)


@pytest.mark.cpu
def test_under_xla_the_native_kernel_is_called():
    function = tf.function(lambda x: tw.boolean_mask(x, x > 2, size=3), jit_compile=True)
    assert 'custom_call_target="tf_where_boolean_mask"' in function.experimental_get_compiler_ir(X)(
        "optimized_hlo"
    )


def test_xla_layouts_do_not_reorder_operands(form):
    @tf.function(jit_compile=True)
    def run(x, mask):
        return tf.transpose(
            tw.boolean_mask(tf.transpose(x), tf.transpose(mask), size=2, batch_dims=1).values
        )

    assert run(X, UNEVEN).numpy().tolist() == [[1, 5, 3], [0, 0, 0]]


def test_static_shapes_are_inferred(form):
    @tf.function(input_signature=[tf.TensorSpec([2, None, 4, 5]), tf.TensorSpec([2, 4], tf.bool)])
    def run(x, mask):
        padded = tw.boolean_mask(x, mask, 2, size=7, batch_dims=1)
        unmasked = tw.boolean_unmask(x, mask, batch_dims=1)
        return *padded, tw.boolean_mask(x, mask[0], -2), tw.argwhere(x), unmasked

    traced = run.get_concrete_function()
    shapes = [each.shape.as_list() for each in traced.structured_outputs]
    assert shapes == [[2, None, 7, 5], [2], [2, None, None, 5], [None, 4], [2, 4, 4, 5]]
    assert bool(native_ops(traced.graph)) == (form == "native")


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(4,), (2,)], {}),
        ([(4,), (1,)], {}),
        ([(2, 3), (3, 2)], {}),
        ([(2,), (2, 1)], {}),
        ([(2,), ()], {}),
        ([(2, 3), (3,)], {"axis": 2}),
        ([(2, 3), (2,)], {"axis": -3}),
        ([(2, 3), (3, 3)], {"batch_dims": 1}),
        ([(2, 2), (2, 2)], {"batch_dims": 1, "axis": 0}),
    ],
    ids=str,
)
def test_a_mask_that_does_not_fit_is_always_an_error(mode, shapes, options):
    with pytest.raises(SHAPE_ERRORS):
        mode(
            lambda x, m: tw.boolean_mask(x, m, size=2, **options),
            np.ones(shapes[0]),
            np.ones(shapes[1], bool),
        )


@pytest.mark.parametrize(
    "name", ["eager", "unknown_dims", "portable_eager", "portable_unknown_dims"]
)
def test_a_short_mask_is_refused_with_both_shapes(name):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"boolean_mask: .*[\[(]2\b.*[\[(]4\b"):
        MODES[name](tw.boolean_mask, np.array([1, 2, 3, 4]), np.array([F, T]))


@pytest.mark.cpu
def test_dynamic_sizes_that_differ_are_refused_under_xla():
    run = tf.function(lambda x: tw.boolean_mask(x[x > 1], x[x > 2], size=2), jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not match"):
        run(tf.constant(X))


@raising_modes
def test_unmask_refuses_the_wrong_number_of_rows(mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"boolean_unmask: .*one row for each"):
        mode(tw.boolean_unmask, np.ones(2), UNEVEN)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tw.argwhere(X, size=-1), ValueError, "argwhere: size is -1"),
        (lambda: tw.nonzero(X, size=2**62), ValueError, "nonzero: size is 4611"),
        (lambda: tw.argwhere(X, size=2.0), TypeError, "argwhere: size is 2.0"),
        (lambda: tw.argwhere(X, size=tf.constant([2])), ValueError, "size has shape"),
        (lambda: tw.argwhere(X, size=2**45), tf.errors.ResourceExhaustedError, "OOM"),
        (lambda: tw.argwhere(X, batch_dims=1), ValueError, "Pass a size"),
        (lambda: tw.argwhere(X, size=1, batch_dims=-1), ValueError, "batch_dims is -1"),
        (lambda: tw.argwhere(X, size=1, batch_dims=3), tf.errors.InvalidArgumentError, "rank 3"),
        (lambda: tw.argwhere(X, size=1, fill_value=0.5), TypeError, "fill_value is the float"),
        (lambda: tw.argwhere(["a"]), TypeError, "argwhere: a has dtype string"),
        (lambda: tw.nonzero(1), ValueError, "nonzero: a has shape"),
        (lambda: tw.boolean_mask(X, [T, F], 0.5), TypeError, "axis is 0.5"),
        (lambda: tw.boolean_mask(X, [T, F], size=1, fill_value=[1, 2]), ValueError, "broadcast"),
        (
            lambda: tw.boolean_mask(X, [T, F], size=1, fill_value=tf.constant(1)),
            TypeError,
            "tf.cast",
        ),
        (lambda: tw.boolean_mask(np.uint8([1]), [T], size=1, fill_value=-1), OverflowError, "-1"),
        (
            lambda: tw.boolean_unmask(tw.Padded([1], [1, 1]), [T]),
            tf.errors.InvalidArgumentError,
            "count has shape",
        ),
    ],
)
def test_a_bad_argument_is_refused_by_name(form, call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", xla_on_a_cpu(["eager", "function", "xla"]))
@pytest.mark.parametrize("size", [-1, 2**47, 2**62])
def test_raw_ops_refuse_a_negative_or_absurd_size(name, size):
    with pytest.raises(SHAPE_ERRORS, match=r"boolean_mask: (size is|.*too large)"):
        MODES[name](
            lambda x, m, s: ops.tf_where_boolean_mask(x, m, s, 0, padded=True),
            X,
            UNEVEN[:, 0],
            np.int64(size),
        )
