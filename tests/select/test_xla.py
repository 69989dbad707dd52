"""The XLA lowering of select: fusion, import order and dynamic dimensions."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes, references
from tests.arrays import assert_same_bits
from tests.gradients import gradients
from tests.modes import native_ops


def test_select_and_its_neighbours_become_one_fusion():
    function = tf.function(lambda x, y: tw.where_v2(x > 0, x * 2, y) + 1, jit_compile=True)
    hlo = function.experimental_get_compiler_ir(tf.ones([64, 32]), tf.ones([32]))("optimized_hlo")
    assert "select(" in hlo
    assert "custom-call" not in hlo
    assert hlo[hlo.index("ENTRY") :].count(" fusion(") == 1


@pytest.mark.parametrize(
    "before_import", ["pass", "tf.function(tf.abs, jit_compile=True)(tf.ones(3) + 1)"]
)
def test_it_compiles_whether_or_not_ops_ran_before_the_import(before_import):
    code = f"""
        import tensorflow as tf
        {before_import}
        import tf_where as tw

        @tf.function(jit_compile=True)
        def gradient(x, shape):  # The shape must be folded to a constant.
            ops = tf.load_op_library(tw.build_info()["library"])
            return tw.where_v2(x, x, 7), ops.tf_where_select_v2_grad(x > 0, x, shape, [2])[0]

        results = gradient(tf.constant([0.0, 2.0]), tf.ones([1], "int64"))
        print([t.numpy().tolist() for t in results])
    """
    assert processes.run_code(code).strip() == "[[7.0, 2.0], [2.0]]"


def test_a_concrete_function_and_a_saved_model_traced_outside_xla_compile(tmp_path):
    module = tf.Module()
    specs = [tf.TensorSpec([None, None]), tf.TensorSpec([None])]
    module.select = tf.function(lambda x, y: tw.where_v2(x > 0, x, y), specs)
    concrete = module.select.get_concrete_function()
    assert native_ops(concrete.graph)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))

    for select in (concrete, loaded.select):

        @tf.function(jit_compile=True)
        def compiled(x, y, select=select):
            return select(x, y), gradients(lambda _, x, y: select(x, y), None, x, y)[1]

        result, dy = compiled(tf.constant([[1.0, -1.0], [-1.0, -1.0]]), tf.constant([5.0, 6.0]))
        assert (result.numpy().tolist(), dy.numpy().tolist()) == ([[1, 6], [5, 6]], [1, 2])


def first_rows(tensor, keep):
    """A dimension whose size XLA learns only at run time."""
    return tf.gather(tensor, tf.where(keep)[:, 0])


@pytest.mark.parametrize("name", ["where_v2", "batch_select"])
@pytest.mark.parametrize("dynamic", list(itertools.product([False, True], repeat=3))[1:], ids=str)
def test_dynamic_dimensions_broadcast_at_run_time(name, dynamic):
    rng = np.random.default_rng(0)
    bounds = [
        bound if is_dynamic else 3 for bound, is_dynamic in zip((5, 4, 6), dynamic, strict=True)
    ]
    condition = np.arange(bounds[0]) % 2 == 0
    full = [condition[:, None] if name == "where_v2" else condition]
    full += [
        np.float32(rng.integers(9, size=(n, side)))
        for n, side in zip(bounds[1:], (2, 1), strict=True)
    ]

    @tf.function(jit_compile=True)
    def compiled(operands, keeps):
        c, x, y = (
            first_rows(t, k) if d else t for t, k, d in zip(operands, keeps, dynamic, strict=True)
        )
        result = getattr(tw, name)(c, x, y)
        return result, *gradients(getattr(tw, name), c, x, y, result)

    for sizes in itertools.product(*[(1, 3) if is_dynamic else (3,) for is_dynamic in dynamic]):
        keeps = [np.arange(bound) < size for bound, size in zip(bounds, sizes, strict=True)]
        c, x, y = (array[:size] for array, size in zip(full, sizes, strict=True))
        c = c.reshape(-1, 1)
        value = np.where(c, x, y)
        expected = value, *references.select_gradients(c, value, x.shape, y.shape)
        for result, want in zip(compiled(full, keeps), expected, strict=True):
            assert_same_bits(result, want)


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_padding_of_a_dynamic_dimension_reaches_no_sum(dtype):
    @tf.function(jit_compile=True)
    def compiled(x, keep):
        x, fill = first_rows(x, keep), tf.constant(5, dtype)
        return tf.reduce_sum(tw.where_v2(x, x, fill)), gradients(tw.where_v2, x, x, fill)[1]

    x = tf.constant([0, 2, 0, 0], dtype)
    assert [float(t) for t in compiled(x, tf.constant([True, True, False, False]))] == [7, 1]
    assert [float(t) for t in compiled(x, tf.zeros(4, tf.bool))] == [0, 0]
