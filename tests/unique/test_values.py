"""unique, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import arrays, references
from tests.arrays import as_lists, assert_same_bits, dtype_name
from tests.modes import MODES, SHAPE_ERRORS, unbatched_modes, unsized_modes, vectorized
from tests.unique.test_unique_kernels import few_values
from tf_where._unique import native

NAN = np.nan


@pytest.mark.parametrize(
    ("axis", "is_sorted", "equal_nan", "size"), [(None, True, False, 5), (-2, False, True, 9)]
)
def test_sized_results_match_the_reference(mode, axis, is_sorted, equal_nan, size):
    x = few_values(np.random.default_rng(0), (1, 12, 2), tf.float32)
    result = mode(lambda x: tw.unique(x, axis, sorted=is_sorted, equal_nan=equal_nan, size=size), x)
    expected = references.unique(x, axis, is_sorted, equal_nan, size)
    tf.nest.map_structure(assert_same_bits, tuple(result), expected)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in ("xla", "portable_eager", "portable_xla")
        for dtype in arrays.NUMBERS
    ]
    + [
        ("portable_function", tf.string),
        pytest.param("vectorized", tf.string, marks=pytest.mark.cpu),
    ],
    ids=dtype_name,
)
def test_every_dtype_matches_the_reference(name, dtype):
    x = few_values(np.random.default_rng(1), (40, 2), dtype)
    result = MODES[name](lambda x: tw.unique(x, 0, size=30), x)
    tf.nest.map_structure(assert_same_bits, tuple(result), references.unique(x, 0, size=30))


@unsized_modes
def test_rows_without_a_size(mode):
    result = mode(lambda x: tw.unique(x, axis=0), np.array([[3, 1], [0, 2], [3, 1]]))
    assert as_lists(result) == ([[0, 2], [3, 1]], [1, 0], [1, 0, 1], [1, 2], 2)


def test_nan_rows_and_nan_between_equals(mode):
    def run(rows, column):
        return (
            tw.unique(rows, 0, size=2).count,
            tw.unique(rows, 0, size=2, equal_nan=False).count,
            tw.unique(column, 0, size=3).values,
        )

    *counts, values = mode(run, np.array([[NAN, 5], [NAN, 5]]), np.array([[1, NAN, 0, NAN, 1]]).T)
    assert counts == [1, 2]
    np.testing.assert_array_equal(values, [[0], [1], [NAN]])


def test_empty_slices(mode):
    def run(*inputs):
        return [tw.unique(x, 0, size=2 if mode.static else None) for x in inputs]

    none, one = mode(run, np.zeros((0, 3)), np.zeros((3, 0)))
    assert (none.count, one.count, one.counts[0]) == (0, 1, 3)
    assert (none.values.shape, one.values.shape) == (
        ((2, 3), (2, 0)) if mode.static else ((0, 3), (1, 0))
    )


def test_the_gradient_flows_to_first_occurrences_and_to_the_fill(mode):
    def gradients(x, fill):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, fill])
            sized = tw.unique(x, size=4, fill_value=fill).values
            cut = tw.unique(x, size=1).values if mode.static else tw.unique(x).values
        return *tape.gradient(sized, [x, fill]), tape.gradient(cut, x)

    results = mode(gradients, np.float32([1, 1, 2]), np.float32(0))
    assert as_lists(results) == ([1, 0, 1], 2, [1, 0, 0 if mode.static else 1])


@unbatched_modes
def test_uneven_rows_with_batch_dims_and_in_vectorized_map(mode):
    def run(x):
        mapped = vectorized(
            lambda row: tw.unique(row, size=3, fill_value=-1), tf.ensure_shape(x, [2, 4])
        )
        return tw.unique(x, size=3, fill_value=[-1] * 3, batch_dims=1), mapped

    for result in as_lists(mode(run, np.array([[5, 5, 5, 2], [4, 3, 2, 1]]))):
        assert result == (
            [[2, 5, -1], [1, 2, 3]],
            [[3, 0, -1], [3, 2, 1]],
            [[1, 1, 1, 0], [-1, 2, 1, 0]],
            [[1, 3, 0], [1, 1, 1]],
            [2, 4],
        )


def test_neither_the_graph_nor_the_program_grows_with_the_width(form):
    def sizes(width):
        function = tf.function(lambda x: tw.unique(x, 0, size=2), jit_compile=True)
        x = tf.zeros([2, width])
        assert function(x).count == 1
        graph = function.get_concrete_function(x).graph
        return len(graph.get_operations()), function.experimental_get_compiler_ir(x)().count("\n")

    assert sizes(1000) == sizes(10)


def test_static_shapes_are_inferred(form):
    @tf.function(input_signature=[tf.TensorSpec([3, 2])])
    def run(x):
        return *tw.unique(x, axis=0), *tw.unique(x, size=4, batch_dims=1)

    shapes = [each.shape.as_list() for each in run.get_concrete_function().structured_outputs]
    assert shapes == [[None, 2], [None], [3], [None], [], [3, 4], [3, 4], [3, 2], [3, 4], [3]]


def test_a_function_that_was_traced_outside_xla_compiles_with_no_size():
    def values(x):
        return [tw.unique(x).values, tw.unique(x, 1).values]

    x = tf.constant([[3, 1, 3], [2, 2, 2]])
    concrete = tf.function(values).get_concrete_function(x)
    with tf.device("CPU:0"):
        results = tf.function(lambda x: concrete(x), jit_compile=True)(x)
    assert [t.numpy().tolist() for t in results] == [[1, 2, 3], [[1, 3], [2, 2]]]


@pytest.mark.cpu
def test_a_dynamic_number_of_rows_under_xla():
    run = tf.function(lambda x: tw.unique(tw.boolean_mask(x, x > 0), size=3), jit_compile=True)
    result = run(tf.constant([0, 7, -1, 7, 2]))
    assert [t.numpy().tolist() for t in result] == [[2, 7, 0], [2, 0, -1], [1, 1, 0], [1, 2, 0], 2]


@pytest.mark.parametrize("name", ["eager", "function", "unknown_rank", "portable_eager"])
@pytest.mark.parametrize(
    "options", [{"axis": 2}, {"axis": -3}, {"axis": 0, "batch_dims": 1}, {"batch_dims": 3}], ids=str
)
def test_a_bad_axis_is_refused(name, options):
    with pytest.raises(SHAPE_ERRORS, match="unique: axis="):
        MODES[name](lambda x: tw.unique(x, size=1, **options), np.ones((2, 3)))


def test_a_dtype_with_no_order_is_refused():
    with pytest.raises(TypeError, match="unique: x has dtype qint8"):
        tw.unique(tf.zeros([2], tf.qint8))


def test_elements_with_no_dimension_of_columns_in_every_mode(mode):
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            *others, values = native.unique_elements.on(x.dtype)(x, 3, True, True)
        return [*others, values, tape.gradient(values, x, tf.constant([2.0, 3.0, 4.0]))]

    results = mode(run, np.float32([7, 5, 7, 7]))
    expected = [[1, 0, -1], [1, 0, 1, 1], [1, 3, 0], 2, [5, 7, 0], [3, 2, 0, 0]]
    assert [each.tolist() for each in results] == expected
