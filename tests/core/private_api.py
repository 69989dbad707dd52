"""Uses every feature while one of TensorFlow's private names is missing.

`python -m tests.core.private_api NAME...` prints, for each name, the warnings and the outcome of
each feature. Each name gets a forked process, which has not yet imported tf_where. TensorFlow
itself needs its names, so one is hidden from the two functions by which the package can reach it.
"""

import concurrent.futures
import json
import operator
import os
import pkgutil
import sys
import warnings

import tensorflow as tf
from tensorflow.python.framework import device


def hide(name):
    resolve, getter = pkgutil.resolve_name, operator.attrgetter

    def hiding(real, hidden):
        def lookup(wanted, *rest):
            if wanted == hidden and "tf_where" in sys._getframe(1).f_globals["__name__"]:
                raise AttributeError(wanted)
            return real(wanted, *rest)

        return lookup

    pkgutil.resolve_name = hiding(resolve, f"tensorflow.{name}")
    operator.attrgetter = hiding(getter, name)


def features(tw):
    x, scale, calls = tf.constant([4.0, -1.0, 1.0]), tf.Variable(2.0), tf.Variable(0)
    roots = tf.function(lambda v: scale * tf.sqrt(v))

    def basics(x):
        with tf.GradientTape() as tape, tf.device("CPU:0"):
            y = tw.apply_where(x > 0, tw.where_v2(x, x, 0), roots)
            y = tw.unique(tw.boolean_mask(y, y, size=2).values, size=2).values
        return tf.concat([y, [tape.gradient(y, scale)]], 0)

    def stock():
        with tw.portable():
            return tf.function(lambda x: basics(x), autograph=False)(x)

    def beside_a_portable_block():
        with tw.portable(), concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(tw.where_v2, x > 0, x, 0).result()

    def retraced():
        select = tf.function(lambda x: tw.where_v2(x > 0, x, 0), autograph=False)
        select(x)
        with tw.portable():
            return "TfWhere>" in str(select.get_concrete_function(x).graph.as_graph_def())

    def count(v):
        calls.assign_add(1)
        return v

    def untouched(trace, branch=count):
        calls.assign(0)
        trace(lambda x: tw.apply_where(x > 9, x, branch))(x)
        return calls.value()

    def compiled(function):
        return tf.function(function, jit_compile=True, autograph=False)(x)

    def batched(function):
        return tf.vectorized_map(function, tf.stack([x, x]), fallback_to_while_loop=False)[1]

    def unsized(x):
        with tf.compat.v1.device(device.merge_device("CPU:0")):
            return tw.unique(x).values[:1]

    def for_another_device():
        with tf.device("TPU:0"):
            traced = tf.function(lambda x: tw.where_v2(x, x, 0), autograph=False)
            return traced.get_concrete_function(x).output_shapes.as_list()

    @tf.function(input_signature=[tf.TensorSpec([None])], autograph=False)
    def loss_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            labels = tf.zeros_like(x, tf.int32)
            loss = tf.reduce_sum(tw.linear_cross_entropy(x[:, None], [[0.0, 2.0]], labels) * 2)
        return tf.round(tape.gradient(loss, x))

    def for_fuse():
        private, seen = tw._core._tf_private, []
        private.after_each_trace(seen.append)
        private.is_xla_above(0)
        private.around_each_gradient(lambda backprop: backprop.run(backprop.sources))
        with tf.GradientTape() as tape, private.new_function_graph("survey").as_default():
            y = tf.constant(1.0)
            tape.watch(y)
            return private.is_watched(private.identity_of_either(y, y))

    ragged = tf.ragged.constant([[1, 2], [3]])
    pick = tf.function(lambda x: tw.boolean_mask(x, x > 0), autograph=False)
    return {
        "eager": (lambda: basics(x), [2, 4, 3]),
        "graph": (lambda: tf.function(basics, autograph=False)(x), [2, 4, 3]),
        "stock": (stock, [2, 4, 3]),
        "threads": (beside_a_portable_block, [4, 0, 1]),
        "variables": (lambda: tw.where_v2([1, 0], scale, 0), [2, 0]),
        "ragged": (lambda: tw.where_v2(ragged > 1, ragged, [[7], [8]]).flat_values, [7, 2, 3]),
        "fills": (lambda: tw.masked_map(lambda r: [r], x, x > 0, fill_value=[7])[0], [4, 7, 1]),
        "dataset": (lambda: next(iter(tf.data.Dataset.from_tensors(x).map(unsized))), [-1]),
        "chunks": (lambda: compiled(lambda x: tw.masked_map(tf.abs, x, [0, 1, 1])), [0, 1, 1]),
        "devices": (for_another_device, [3]),
        "late losses": (lambda: loss_gradient(x), [4, 0, 4]),
        "fuse": (for_fuse, True),
        "retracing": (retraced, False),
        "eager state": (lambda: untouched(lambda f: f), 0),
        "called state": (lambda: untouched(lambda f: f, tf.function(count)), 0),
        "graph state": (lambda: untouched(tf.function), 0),
        "lengths": (lambda: compiled(lambda x: pick(x)[-1]), 1),
        "batching": (lambda: batched(lambda x: tw.boolean_mask(x, x > 0, size=2).values), [4, 1]),
        "lazy batching": (lambda: batched(lambda x: tw.apply_where(x > 0, x, tf.sqrt)), [2, 0, 1]),
    }


def outcome(name, run, expected):
    try:
        return "right" if tf.convert_to_tensor(run()).numpy().tolist() == expected else "wrong"
    except Exception as error:  # AutoGraph changes its class.
        return "refused" if f"{name}, and without it" in str(error) else "failed"


def report(name):
    hide(name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import tf_where as tw

        outcomes = {feature: outcome(name, *case) for feature, case in features(tw).items()}
    messages = [str(each.message) for each in caught if "tf_where: this" in str(each.message)]
    print(json.dumps({"name": name, "warnings": messages, "outcomes": outcomes}), flush=True)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        if os.fork() == 0:
            report(each)
            os._exit(0)
        if os.wait()[1] != 0:
            sys.exit(f"The process for {each} failed.")
