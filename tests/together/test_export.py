"""Saved models, with and without `tw.portable()`."""

import concurrent.futures
import json

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes
from tests.models import INPUTS, TARGETS, Model, keras_model
from tests.modes import native_ops
from tests.together.test_tflite import interpreters, run

LOAD = """
    import json, sys, numpy as np, tensorflow as tf
    {prelude}
    try:
        model = tf.saved_model.load(sys.argv[1])
    except (RuntimeError, FileNotFoundError) as error:
        print(json.dumps(str(error)))
    else:
        call = model.serve if hasattr(model, "serve") else model
        print(json.dumps(call(np.float32(json.loads(sys.argv[2]))).numpy().tolist()))
"""


def run_saved(path, prelude="sys.modules['tf_where'] = None", package=None):
    code = LOAD.format(prelude=prelude)
    return json.loads(processes.run_code(code, path, json.dumps(INPUTS.tolist()), package=package))


@pytest.fixture(scope="module")
def trained():
    model = Model()
    for _ in range(3):
        model.train(INPUTS, TARGETS)
    assert native_ops(model.__call__.get_concrete_function().graph)
    return model


def test_a_native_model_loads_only_with_the_package_or_its_library(trained, tmp_path):
    tf.saved_model.save(trained, str(tmp_path))
    assert "TfWhere>" in run_saved(tmp_path)
    expected = trained.in_numpy(INPUTS).tolist()
    assert run_saved(tmp_path, "import tf_where", processes.PACKAGE) == expected
    assert run_saved(tmp_path, f"tf.load_op_library({tw.build_info()['library']!r})") == expected


def test_a_portable_model_loads_without_the_package_even_after_a_native_save(trained, tmp_path):
    tf.saved_model.save(trained, str(tmp_path / "native"))
    with tw.portable():
        tf.saved_model.save(trained, str(tmp_path / "portable"))
    tf.saved_model.save(trained, str(tmp_path / "native_again"))
    assert run_saved(tmp_path / "portable") == trained.in_numpy(INPUTS).tolist()
    assert b"TfWhere>" not in (tmp_path / "portable/saved_model.pb").read_bytes()
    assert b"TfWhere>" in (tmp_path / "native_again/saved_model.pb").read_bytes()


@pytest.mark.cpu
def test_a_keras_model_exports_portably_after_fit(tmp_path):
    model = keras_model(tw.where_v2)
    model.compile("sgd", "mse")
    model.fit(INPUTS, TARGETS, verbose=0)
    expected = model.predict(INPUTS, verbose=0)
    with tw.portable():
        model.export(str(tmp_path), verbose=False)
        (lite,) = run(interpreters(tf.lite.TFLiteConverter.from_keras_model(model))[0], INPUTS)
    np.testing.assert_allclose(run_saved(tmp_path), expected, atol=1e-5)
    np.testing.assert_allclose(lite, expected, atol=1e-5)


def test_a_portable_float16_model_keeps_its_float32_sums(tmp_path):
    module = tf.Module()
    specs = [tf.TensorSpec([None, 2], tf.float16), tf.TensorSpec([2], tf.float16)]
    module.select = tf.function(lambda x, y: tw.where_v2(x > 0, x, y), specs)
    with tw.portable():
        tf.saved_model.save(module, str(tmp_path))
    loaded, y = tf.saved_model.load(str(tmp_path)), tf.ones(2, tf.float16)
    with tf.GradientTape() as tape:
        tape.watch(y)
        result = loaded.select(tf.zeros([8192, 2], tf.float16), y)
    assert tape.gradient(result, y).numpy().tolist() == [8192, 8192]


def traces_native_ops():
    model = Model()
    return bool(native_ops(model.train.get_concrete_function(INPUTS, TARGETS).graph))


def test_portable_nests_survives_errors_and_spares_other_threads():
    with tw.portable():
        with pytest.raises(KeyError), tw.portable():
            raise KeyError
        assert not traces_native_ops()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert pool.submit(traces_native_ops).result()
    assert traces_native_ops()
