"""Models and pickles that a release wrote keep loading, and give the same results."""

import json
import pickle

import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import native_ops
from tests.promises import op_defs, record


def check_model(release, jit):
    model = tf.saved_model.load(str(release / "model"))
    held = set()
    for function, name in record.FUNCTIONS.items():
        if not (path := release / f"{name}.json").exists():
            continue
        run = getattr(model, function)
        traced = tf.function(lambda x, run=run: run(x), jit_compile=jit and function == "run")
        with tf.device("CPU:0"):
            found = {k: v.numpy().tolist() for k, v in traced(tf.constant(record.X)).items()}
        assert found == json.loads(path.read_text())
        held |= native_ops(run.get_concrete_function().graph)
    assert held == set(op_defs.read(release / "op_defs.pbtxt"))


@pytest.mark.parametrize("jit", [False, True])
@record.each_release
def test_a_stored_model_holds_every_op_of_its_release_and_gives_its_results(release, jit):
    check_model(release, jit)


@pytest.mark.cpu
def test_a_new_record_would_hold_every_op(tmp_path):
    with tf.device("CPU:0"):
        record.record(tmp_path / "new")
    check_model(tmp_path / "new", jit=False)


@record.each_release
def test_pickled_results_load(release):
    padded, unique = pickle.loads((release / "tuples.pickle").read_bytes())
    assert (type(padded), type(unique)) == (tw.Padded, tw.Unique)
    assert [each.numpy().tolist() for each in padded] == [[1, 3, 0], 2]
    assert [each.numpy().tolist() for each in unique] == [[1, 2], [1, 0], [1, 0, 1], [1, 2], 2]
