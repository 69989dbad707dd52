"""Calls every raw op with inconsistent inputs, under a memory cap. An abort ends this process."""

import collections
import resource
import time

import numpy as np
import tensorflow as tf

from tests.promises import op_defs

CALLS_PER_OP = 600
DTYPES = [tf.bool, tf.int8, tf.half, tf.float32, tf.int64, tf.complex128, tf.string, tf.qint8]
INTEGERS = [0, 0, 0, 1, 1, 2, 3, -1, -2, 255, 2**31, 2**40, 2**62, -(2**63), 2**63 - 1]


def random_tensor(rng, arg, dtype, common):
    """Often plausible, so that calls get past the first check."""
    if arg.name.endswith("_shape"):
        return tf.constant(rng.choice(INTEGERS, 2) if rng.random() < 0.3 else common, tf.int64)
    if arg.name == "axes":
        return tf.constant(rng.choice(INTEGERS, rng.choice([0, 1, 1, 1, 2])), tf.int64)
    if arg.name == "row_splits" and rng.random() < 0.7:
        return tf.constant([0, rng.choice(INTEGERS), *common[:1]], tf.int64)
    if arg.name == "mask" and rng.random() < 0.1:
        return tf.ones(common[:1], dtype)
    odd = [int(side) for side in rng.choice([0, 1, 2, 3], rng.integers(4))]
    is_scalar = arg.name in ("size", "count", "fill_value")
    choices = [[]] * 6 + [odd] if is_scalar else [common, common, common[:1], odd, [0, 2**40]]
    shape = choices[rng.integers(len(choices))]
    if dtype == tf.int64:
        return tf.constant(rng.choice(INTEGERS, shape), dtype)
    if dtype == tf.string:
        return tf.fill(tf.constant(shape, tf.int64), "a")
    return tf.constant(np.asarray(rng.integers(0, 2, shape)).astype(dtype.as_numpy_dtype))


def attention_shape(rng, name, common):
    """One that fits, since by chance a dozen inputs never would."""
    batch, length, depth = [*common, 2, 2, 2][:3]
    if name in ("bias", "masks"):
        return [rng.choice([1, side]) for side in (batch, 2, length, length)]
    special = {"scale": [], "seeds": [1, 2], "segment_ids": [batch, length]}
    return special.get(name, [batch, length, 2, 2 if name == "statistics" else depth])


def row_shape(op, name, common):
    """The same for the ops on rows."""
    *rows, depth = common or [2]
    special = {"where": rows, "kernel": [depth, depth], "seed": [2], "labels": rows}
    special |= {"kernels": [2, depth, depth], "biases": [2, depth], "routes": rows}
    if "CrossEntropy" in op.name:
        special |= {"grad": rows, "statistics": [*rows, 2]}
    return special.get(name, [depth] if name in ("bias", "scale", "offset") else [*rows, depth])


def fitting_call(rng, op, dtype):
    """For the ops that no random call would fit. Some of these arguments are then replaced."""
    if "Cache" in op.name:
        floats = dict.fromkeys(["query", "key", "value", "key_cache", "value_cache"], (2, 1, 4))
        given = {name: tf.ones(shape, dtype) for name, shape in floats.items()}
        angles = [tf.ones(8, dtype)] * 4
        return given | {"places": [1, 0], "sources": [[1]], "angles": angles}, {"heads": 1}
    codes, x = tf.ones([2, 2], tf.int8), tf.ones([3, 2], dtype)
    given = {"inputs": x, "where": [], "kernel": codes, "bias": [x[0]], "scales": tf.ones([2, 2])}
    attrs = {"units": 2, "packed_axis": -1, "group_axis": int(rng.integers(2)), "activation": ""}
    return given | {"zeros": [codes], "groups": [tf.ones(2)]}, attrs


def random_call(rng, op):
    allowed = [t for a in op.attr if a.name == "T" for t in a.allowed_values.list.type]
    choices = [*map(tf.as_dtype, allowed * 3), *DTYPES]
    dtype = choices[rng.integers(len(choices))]
    common = [int(side) for side in rng.choice([0, 1, 2, 2, 3], rng.integers(4))]

    def make(arg):
        own = tf.as_dtype(arg.type) if arg.type else dtype
        own = tf.float32 if arg.type_attr == "W" and rng.random() < 0.7 else own
        own = tf.int8 if arg.type_attr == "K" else own
        may_fit = own not in (tf.string, tf.qint8)
        if "Attention" in op.name and may_fit and rng.random() < 0.97:
            return tf.ones(attention_shape(rng, arg.name, common), own)
        if arg.name == "routes" and rng.random() < 0.5:
            return tf.constant(rng.choice(INTEGERS, row_shape(op, arg.name, common)), own)
        if op.input_arg[0].name == "inputs" and may_fit and rng.random() < 0.9:
            return tf.ones(row_shape(op, arg.name, common), own)
        return random_tensor(rng, arg, own, common)

    shared_length = rng.choice([0, 1, 1, 1, 2, 3])

    def length(arg):
        if arg.name in ("conditions", "choices"):
            return shared_length
        return 2 * rng.integers(2) if arg.name == "segment_ids" else rng.choice([0, 1, 1, 1, 2])

    inputs = {
        arg.name: [make(arg) for _ in range(length(arg))] if arg.number_attr else make(arg)
        for arg in op.input_arg
    }
    if "segment_ids" in inputs and rng.random() < 0.4:
        inputs["segment_ids"].append(tf.constant(rng.choice(INTEGERS, common[:1] or 2), tf.int64))
    lengths = {arg.number_attr for arg in op.input_arg}
    counts = {arg.number_attr for arg in op.output_arg}
    attrs = {attr.name: bool(rng.integers(2)) for attr in op.attr if attr.type == "bool"}
    if attrs.get("ragged") and rng.random() < 0.8:
        batch, length = [*common, 2, 2][:2]
        splits = [np.tile([0, rng.choice(INTEGERS), length], [batch, 1]) for _ in range(2)]
        inputs |= {"bias": [], "masks": [], "segment_ids": list(map(tf.constant, splits))}
    for attr in (attr for attr in op.attr if attr.type == "int" and attr.name not in lengths):
        # Python makes a list of N outputs before any kernel can object.
        attrs[attr.name] = int(
            rng.integers(4) if attr.name in counts | {"N"} else rng.choice(INTEGERS)
        )
    for attr in (attr for attr in op.attr if attr.type == "string"):
        names = list(map(bytes.decode, attr.allowed_values.list.s)) or ["", "gelu", "relu"]
        attrs[attr.name] = str(rng.choice([*names, "?"]))
    for attr in (attr for attr in op.attr if attr.type == "float"):
        attrs[attr.name] = float(rng.choice([0, 0, 0, 0.5, 0.5, 1, -1, np.nan]))
    if op.name == "TfWhere>LinearCrossEntropy":
        attrs["W"] = tf.float32 if rng.random() < 0.7 else tf.float64
    if op.name.endswith(("CacheWrite", "QuantizedDense")) and dtype.is_floating:
        for own, fitting in zip((inputs, attrs), fitting_call(rng, op, dtype), strict=True):
            own |= {name: value for name, value in fitting.items() if rng.random() < 0.85}
    return inputs, attrs


def main():
    ops = tf.load_op_library(op_defs.tw.build_info()["library"])
    tf.function(tf.abs, jit_compile=True)(tf.ones(1))  # Starts the threads before the cap is set.
    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + (6 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    rng = np.random.default_rng(0)
    for name, op in op_defs.current().items():
        wanted = name.replace(">", "").lower()
        (function,) = (
            getattr(ops, n)
            for n in dir(ops)
            if n.startswith("tf_where") and n.replace("_", "") == wanted
        )
        outcomes = collections.Counter()
        for i in range(CALLS_PER_OP):
            inputs, attrs = random_call(rng, op)

            def call(inputs, function=function, attrs=attrs):
                return function(**inputs, **attrs)

            start = time.monotonic()
            try:
                (
                    tf.function(call, jit_compile=i % 20 == 0, autograph=False)
                    if i % 10 == 0
                    else call
                )(inputs)
                outcomes["results"] += 1
            except (tf.errors.OpError, ValueError, TypeError):
                outcomes["errors"] += 1
            assert time.monotonic() - start < 60, (name, inputs, attrs)
        assert min(outcomes["results"], outcomes["errors"]) > 0, (name, outcomes)
    print("no abort")


if __name__ == "__main__":
    main()
