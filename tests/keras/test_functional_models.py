"""Every public function stands in a functional model, which saves and loads."""

import importlib
import inspect
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes
from tests.keras import compare

X = np.float32([[1, -2, 3], [-4, -5, -6], [7, 7, 0]])


def attend(x):
    v = x[:, :, None, None]
    return tw.dot_product_attention(
        v, v, v, mask=((x > 0)[:, None, None], np.tri(3)), local_window_size=(1, 0)
    )


CALLS = {
    "where_v2": lambda x: tw.where_v2(x > 0, x, np.float32([0, 1, 2])),
    "where": lambda x: tw.where(x),
    "batch_select": lambda x: tw.batch_select(x[:, 0] > 0, x, y=-0.5),
    "select": lambda x: tw.select([x > 0, x < -4], [x, 2], default=-x),
    "argwhere": lambda x: tw.argwhere(x, size=2, batch_dims=1),
    "nonzero": lambda x: tw.nonzero(x),
    "boolean_mask": lambda x: tw.boolean_mask(x, [True, False, True], axis=1, name="columns"),
    "boolean_unmask": lambda x: tw.boolean_unmask(
        tw.boolean_mask(x, x > 0, size=2, batch_dims=1), x > 0, batch_dims=1
    ),
    "boolean_update": lambda x: tw.boolean_update(x, x > 0, -tw.boolean_mask(x, x > 0)),
    "dicts": lambda x: tw.boolean_unmask(
        tw.boolean_mask({"x": x, "more": [x * 2]}, x > 0, size=2),
        x > 0,
        fill_value={"x": 1, "more": 2},
    ),
    "piecewise": lambda x: tw.piecewise(x, [x > 0, x < -4], [tf.math.log, 2, tf.math.abs]),
    "apply_where": lambda x: tw.apply_where(x > 0, x, tf.math.log, keras.activations.tanh),
    "masked_map": lambda x: tw.masked_map(
        keras.layers.Dense(2, kernel_initializer="ones"), x, x[:, 0] > 0
    ),
    "unique": lambda x: tw.unique(x, size=4, fill_value=tf.constant(9.0)),
    "topological_sort": lambda x: tw.topological_sort(x[:, :, None] > x[:, None]),
    "is_dag": lambda x: tw.is_dag(x[:, :, None] > x[:, None]),
    "argmax": lambda x: tw.argmax(x, 1, tf.int32, where=x < 3),
    "argmin": lambda x: tw.argmin(x, 1),
    "softmax": lambda x: tw.softmax(x, where=x > 0),
    "log_softmax": lambda x: tw.log_softmax(x, where=x > 0, fill_value=0),
    "dot_product_attention": attend,
    "dense": lambda x: tw.dense(x, X, [1, 2, 3], activation="relu", where=x[:, 0] > 0),
    "routed_dense": lambda x: tw.routed_dense(x, np.stack([X, -X]), keras.ops.argmax(x, 1) - 1),
    "linear_cross_entropy": lambda x: tw.linear_cross_entropy(x, X, keras.ops.argmax(x, 1)),
    **{
        name: lambda x, name=name: getattr(tw, name)(x, [1], True, where=x > 0)
        for name in tw.__all__
        if name.startswith("reduce_") and name != "reduce_logsumexp"
    },
    "reduce_logsumexp": lambda x: tw.reduce_logsumexp(x, 1),
}


def test_no_function_is_left_out():
    functions = {name for name in tw.__all__ if inspect.isfunction(getattr(tw, name))}
    assert functions - set(CALLS) == {"accelerate", "build_info", "portable"}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_it_gives_the_eager_result_also_after_saving(call, tmp_path):
    x = keras.Input([3])
    model = keras.Model(x, tf.nest.flatten(call(x)))
    model.save(tmp_path / "model.keras")
    wanted = tf.nest.flatten(call(tf.constant(X)))
    for each in model, keras.saving.load_model(tmp_path / "model.keras"):
        for got, want in zip(tf.nest.flatten(each(X)), wanted, strict=True):
            np.testing.assert_allclose(got, want, 1e-6, strict=True)


def test_pooling_trains_and_loads_in_a_new_process(tmp_path):
    tokens = keras.Input([None], dtype="int32")
    pooled = tw.reduce_max(keras.layers.Embedding(9, 4)(tokens), 1, where=(tokens > 0)[..., None])
    assert pooled.shape == (None, 4)
    model = keras.Model(tokens, keras.layers.Dense(1)(pooled))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = model.fit(compare.TOKENS, np.arange(5), epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    code = """
        import json, sys, keras, numpy as np, tf_where.keras
        print(keras.saving.load_model(sys.argv[1])(np.int32(json.loads(sys.argv[2]))).numpy().tolist())
    """
    found = processes.run_code(code, tmp_path / "model.keras", compare.TOKENS.tolist())
    compare.assert_close(np.array(json.loads(found)), model(compare.TOKENS))


def test_errors_still_name_the_cause():
    x = keras.Input([3])
    with pytest.raises(ValueError, match="does not broadcast"):
        tw.reduce_sum(x, where=[1, 0])
    with pytest.raises(TypeError, match="layer that owns the variable"):
        tw.where_v2(x > 0, x, keras.Variable(0.0))


def test_an_input_is_refused_only_if_its_values_are_sparse():
    x = keras.Input([3], sparse=True)
    layer = keras.Model(x, tw.reduce_sum(x, 1, where=[1, 0, 1])).layers[-1]
    assert layer([tf.constant(X)]).numpy().tolist() == [4, -10, 7]
    with pytest.raises(TypeError, match="SparseTensor"):
        layer([tf.sparse.from_dense(X)])


def test_the_stored_form_of_a_call_keeps_loading():
    """This config is in users' files, so it must never be edited."""
    padded = {"Padded": [{"input": 0}, {"value": 2}]}
    named = {"dict": {"mask": {"list": [{"value": 1}, {"value": 0}, {"value": 1}]}}}
    config = {"function": "boolean_unmask", "arguments": {"tuple": [{"tuple": [padded]}, named]}}
    stored = {"class_name": "Call", "registered_name": "tf_where>Call", "config": config}
    importlib.import_module("tf_where.keras")
    layer = keras.saving.deserialize_keras_object(stored | {"module": "tf_where.keras._symbolic"})
    assert layer([tf.constant([5.0, 6.0, 7.0])]).numpy().tolist() == [5, 0, 6]
