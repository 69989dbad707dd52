"""When TensorFlow renames something private, values stay right, or calls are refused."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes
from tests.modes import vectorized

SOURCE = "".join(path.read_text() for path in processes.PACKAGE.glob("_core/_tf_private/*.py"))
NAMES = sorted(set(re.findall(r'\b(?:find\(|member\([^"]*)\s*"([^"]+)"', SOURCE)))
# They fail with an error of TensorFlow's, after our warning.
NEED_BATCHING_RULES = {"batching", "lazy batching"}
SHARDS = 4


def reports(names):
    output = processes.run("-m", "tests.core.private_api", *names, CUDA_VISIBLE_DEVICES="")
    return [json.loads(line) for line in output.splitlines()]


def test_with_every_name_there_is_no_warning_and_no_loss():
    assert len(NAMES) > 40
    (report,) = reports(["nothing"])
    assert (report["warnings"], set(report["outcomes"].values())) == ([], {"right"})


def is_sound(name, warnings, outcomes):
    if not warnings:
        return set(outcomes.values()) - {"right"} == {"refused"}
    failed = {feature for feature, outcome in outcomes.items() if outcome == "failed"}
    is_warned = [name in message for message in warnings] == [True]
    return is_warned and failed <= NEED_BATCHING_RULES and "wrong" not in outcomes.values()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_missing_name_gives_one_warning_or_an_error_and_never_a_wrong_value(shard):
    names = NAMES[shard::SHARDS]
    found = reports(names)
    assert [each["name"] for each in found] == names
    assert [each for each in found if not is_sound(**each)] == []


def test_the_patch_of_the_cache_key_notices_when_it_has_no_effect():
    code = """
        import types, pytest, tensorflow as tf, tf_where as tw
        from tensorflow.python.eager.polymorphic_function import function_context
        from tensorflow.python.eager.polymorphic_function import tracing_compilation
        # As if TensorFlow had bound the function when it was imported.
        original = function_context.make_function_context
        bound = types.SimpleNamespace(make_function_context=original)
        tracing_compilation.function_context = bound
        for _ in range(2):
            with pytest.raises(RuntimeError, match="no cache key"), tw.portable():
                pass
        print(function_context.make_function_context is original)
    """
    assert processes.run_code(code).strip() == "True"


def test_the_rule_for_bitcast_batches_only_our_own_ops():
    x = tf.constant([[1.0, 0.0], [0.0, 2.0]])
    with tw.portable():
        assert vectorized(lambda r: tw.where_v2(r, 1, 0), x).numpy().tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match="no converter for Bitcast"):
        vectorized(lambda r: tf.bitcast(r, tf.int32), x)
    looped = tf.vectorized_map(lambda r: tf.bitcast(r, tf.int32), x, warn=False)
    np.testing.assert_array_equal(looped, x.numpy().view(np.int32))
