"""The dtypes that TensorFlow cannot put on a GPU run on the CPU. See mock_gpu.cc."""

from tests.cuda.test_mock_device import run


def test_they_run_beside_a_gpu_and_inside_its_scope():
    code = """
    import contextlib
    from tests import arrays
    keep = np.array([True, False, True])
    for dtype in tf.qint16, tf.quint16, *arrays.FLOAT8_FNUZ:
        x = np.uint8([1, 0, 3]).astype(dtype.as_numpy_dtype)
        zeros = np.zeros_like(x)
        cases = [
            (lambda a: tw.where_v2(keep, a, 0), x),
            (lambda a: tw.batch_select(keep, 0, a), zeros),
            (lambda a: tw.select([~keep, keep], [a, a]), x),
            (lambda a: tw.where_v2(a, True, False), keep),
            (lambda a: tw.argwhere(a), np.argwhere(keep)),
            (lambda a: tw.boolean_mask(a, keep), x[keep]),
            (lambda a: tw.boolean_mask(a, keep, size=3, fill_value=x).values, x[[0, 2, 2]]),
            (lambda a: tw.boolean_unmask(tw.boolean_mask(a, keep), keep), x),
            (lambda a: tw.boolean_update(a, keep, zeros[:2]), zeros),
            (lambda a: tw.boolean_update(a, keep, 0), zeros),
        ]
        tensor = tf.constant(x)
        for scope in contextlib.nullcontext, lambda: tf.device("GPU:0"):
            for call, expected in cases:
                with scope():
                    result = call(tensor)
                arrays.assert_same_bits(np.asarray(result.numpy(), expected.dtype), expected)
    print("done")
    """
    assert run(code) == "done\n"


def test_a_graph_names_the_cpu_unless_it_is_portable():
    code = """
    def devices(dtype):
        function = tf.function(lambda x: tw.where_v2([True, False], x, 0))
        graph = function.get_concrete_function(tf.TensorSpec([2], dtype)).graph
        return [op.device for op in graph.get_operations() if "Select" in op.type]

    print(devices(tf.qint16), devices(tf.int16))
    with tw.portable():
        print(devices(tf.qint16))
    """
    assert run(code) == "['/device:CPU:0'] ['']\n['']\n"
