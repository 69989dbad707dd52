"""The records of the releases, which never change. `python -m tests.promises.record` adds one.

Run that under the oldest supported TensorFlow. The model holds what the `results` function of each
`tests/*/stored.py` computes, and those must use every op of their family. An op that XLA
cannot compile goes into a function `results_outside_xla`.
"""

import functools
import importlib
import json
import pickle
from pathlib import Path

import pytest
import tensorflow as tf

import tf_where as tw
from tests.promises import op_defs, signatures

_HERE = Path(__file__).parent
RELEASES = sorted((_HERE / "releases").iterdir(), key=lambda folder: int(folder.name))
REMEDY = "Run `python -m tests.promises.record`."
# Those of a stored model, each with the name of its source and of its results.
FUNCTIONS = {"run": "results", "run_outside_xla": "results_outside_xla"}
X = [[0.0, 2.0, 2.0], [-1.0, 0.0, 3.0]]

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def results(name, x):
    families = sorted(path.parent.name for path in _HERE.parent.glob("*/stored.py"))
    modules = [importlib.import_module(f"tests.{family}.stored") for family in families]
    functions = [getattr(each, name) for each in modules if hasattr(each, name)]
    return {key: value for function in functions for key, value in function(x).items()}


def tuples():
    return tw.boolean_mask([1, 2, 3], [1, 0, 1], size=3), tw.unique([2, 1, 2])


def record(folder):
    folder.mkdir()
    op_defs.write(folder / "op_defs.pbtxt")
    (folder / "signatures.json").write_text(json.dumps(signatures.current()) + "\n")
    (folder / "tuples.pickle").write_bytes(pickle.dumps(tuples()))
    module = tf.Module()
    for function, name in FUNCTIONS.items():
        run = functools.partial(results, name)
        setattr(module, function, tf.function(run, [tf.TensorSpec([None, 3])], autograph=False))
        expected = {key: value.numpy().tolist() for key, value in run(tf.constant(X)).items()}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")
    tf.saved_model.save(module, str(folder / "model"), signatures={})


if __name__ == "__main__":
    record(RELEASES[-1].with_name(str(len(RELEASES) + 1)))
