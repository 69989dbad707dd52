"""Where the native kernels cannot run, stock ops do."""

import json
import shutil

import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes
from tests.models import INPUTS, TARGETS, Model
from tests.modes import native_ops

HAS_CUDA = tw.build_info()["cuda"]

REPORT = """
    import json, warnings
    import tensorflow as tf
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import tf_where as tw
        x = tf.Variable([1.0, -1.0])
        with tf.GradientTape() as tape:
            result = tw.batch_select([1, 1], tw.where_v2(x > 0, x, 0), 0)
    print(json.dumps({
        "values": [result.numpy().tolist(), tape.gradient(result, x).numpy().tolist()],
        "warnings": [str(w.message) for w in caught if "tf_where" in str(w.message)],
        "mapped": "_libtf_where" in open("/proc/self/maps").read(),
        **tw.build_info(),
    }))
"""


@pytest.mark.parametrize("fault", ["other_version", "missing", "corrupt"])
def test_an_unusable_library_warns_once_and_is_not_loaded(tmp_path, fault):
    package = shutil.copytree(processes.PACKAGE, tmp_path / "tf_where")
    if fault == "other_version":
        (package / "_libtf_where.json").write_text('{"tensorflow": "2.3.4"}')
        expected = f"built for TensorFlow 2.3.4, not {tf.__version__}"
    elif fault == "missing":
        (package / "_libtf_where.so").unlink()
        expected = "has not been built"
    else:
        (package / "_libtf_where.so").write_bytes(b"not a library")
        expected = "did not load"
    report = json.loads(processes.run_code(REPORT, package=package))
    (warning,) = report["warnings"]
    assert expected in warning
    assert expected in report["reason"]
    assert "pip install" in warning
    assert (report["native"], report["mapped"]) == (False, False)
    assert report["values"] == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("device", "is_native"), [("CPU:0", True), ("GPU:0", HAS_CUDA), ("TPU:0", False)]
)
def test_a_device_without_kernels_gets_stock_ops(device, is_native):
    model = Model()

    def step(x, targets):
        with tf.device(device), tf.device("/job:localhost"):
            return tf.cond(
                x[0, 0] > 0,
                lambda: model.gradients(x, targets),
                lambda: model.gradients(-x, targets),
            )

    graph = tf.function(step).get_concrete_function(INPUTS, TARGETS).graph
    assert bool(native_ops(graph)) == is_native


def test_a_device_scope_around_the_call_counts_too():
    model = Model()
    with tf.device("TPU:0"):
        graph = model.__call__.get_concrete_function().graph
    assert not native_ops(graph)


def test_an_accelerator_without_kernels_makes_stock_ops_the_default(monkeypatch):
    monkeypatch.setattr("tf_where._tf_private.device_types", lambda: {"CPU", "TPU"})

    def select(x):
        return tw.where_v2(x > 0, x, 0)

    def pinned(x):
        with tf.device("CPU:0"):
            return select(x)

    assert not native_ops(tf.function(select).get_concrete_function(INPUTS).graph)
    assert native_ops(tf.function(pinned).get_concrete_function(INPUTS).graph)
