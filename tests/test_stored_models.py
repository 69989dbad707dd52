"""Models that a release saved keep loading, and give the same results.

The folders under stored_models/ never change. To add one for a release with new ops, extend `save`
and run `python -m tests.test_stored_models FOLDER` under the oldest supported TensorFlow.
"""

import sys
from pathlib import Path

import pytest
import tensorflow as tf

import tf_where as tw
from tests import op_defs
from tests.modes import native_ops

FOLDERS = sorted((Path(__file__).parent / "stored_models").glob("*"))
X = [[0.0, 2.0, 2.0], [-1.0, 0.0, 3.0]]

EXPECTED = {
    "where_v2": [[9, 2, 2], [-1, 9, 3]],
    "batch_select": [[9, 9, 9], [-1, 0, 3]],
    "gradient": 2 + 3,
    "argwhere": [[0, 1], [0, 2], [1, 0], [1, 2]],
    "nonzero": [[1, 2, -1], [0, 2, -1]],
    "boolean_mask": [2, 2, -1],
    "boolean_unmask": [[9, 2, 2], [-1, 9, 9]],
    "unique": [-1, 0, 2, 3],
    "topological_sort": [0, 1],
}


def save(folder):
    def run(x):
        fill = tf.constant(9.0)
        with tf.GradientTape() as tape:
            tape.watch(fill)
            selects = tw.where_v2(x, x, fill), tw.batch_select(x[:, 0], x, fill)
        packed = tw.boolean_mask(x, x, size=3)
        return {
            "where_v2": selects[0],
            "batch_select": selects[1],
            "gradient": tape.gradient(selects, fill),
            "argwhere": tw.argwhere(x),
            "nonzero": tw.nonzero(x, size=3, batch_dims=1).values[0],
            "boolean_mask": packed.values,
            "boolean_unmask": tw.boolean_unmask(packed, x, fill_value=fill),
            "unique": tw.unique(x).values,
            "topological_sort": tw.topological_sort(x[:, :2] > 0).values,
        }

    module = tf.Module()
    module.run = tf.function(run, [tf.TensorSpec([None, 3])], autograph=False)
    tf.saved_model.save(module, folder, signatures={})


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_model_gives_its_results(folder, jit):
    model = tf.saved_model.load(str(folder))
    with tf.device("CPU:0"):
        results = tf.function(lambda x: model.run(x), jit_compile=jit)(tf.constant(X))
    assert results
    for name, result in results.items():
        assert result.numpy().tolist() == EXPECTED[name], name


def test_the_stored_models_hold_every_op():
    functions = [tf.saved_model.load(str(folder)).run for folder in FOLDERS]
    held = [native_ops(each.get_concrete_function().graph) for each in functions]
    assert set().union(*held) == set(op_defs.stored())


if __name__ == "__main__":
    save(sys.argv[1])
