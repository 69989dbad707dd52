"""Each section of the guide runs, and gives what its comments say."""

import re
import runpy

import numpy as np
import pytest
import tensorflow as tf

from tests import processes

_SETUP, *_SECTIONS = (processes.ROOT / "docs/guide.md").read_text().split("\n## ")
SECTIONS = {text.partition("\n")[0]: text for text in _SECTIONS}
DATA, EXPORT = "Filtering in `tf.data`", "Export for Serving and TFLite"
RAGGED = "Training with no padding"
VALUES = {
    "A masked loss": {"per_token": 3, "per_row": [2, 6, 0], "loss": np.log(2)},
    "Pooling over padding": {"mean": [[2, 3], [6, 7], [0, 0]], "peak": [[4, 5], [6, 7], [-1, -1]]},
    "Legal actions": {
        "policy": [[0.5, 0, 0.5], [0, 0, 0]],
        "best": [0, -1],
        "entropy": [np.log(2), 0],
    },
    "A safe logarithm": {
        "logs": [0, 0, 0, np.log(4)],
        "roots": [-2, 0, 1, 2],
        "d_logs": [0, 0, 1, 0.25],
        "d_roots": [0.25, 0, 0.5, 0.25],
    },
    "Filtering under XLA": {
        "fits": [1, 20, 2, 3],
        "overflowed": False,
        "cut": [10, 20, 2, 60],
        "was_cut": True,
    },
    "Attention over packed sequences": {"attended": np.reshape([2, 3, 10, 15, 0], [1, 5, 1, 1])},
    "A feed-forward block that skips padding": {
        "scores": [[8, 8, 8], [8, 0, 0], [0, 0, 0]],
        "d_bias": [4] * 8,
    },
    "A mixture of experts": {
        "routes": [[0, 1], [2, 0], [-1, -1]],
        "outputs": [[12, 24], [48, 16], [0, 0]],
        "mixed": [18, 16 + 32 / (1 + np.exp(-2)), 0],
    },
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a section as a script in an empty folder, and returns its variables."""
    monkeypatch.chdir(tmp_path)

    def run_section(title):
        blocks = re.findall(r"```python\n(.*?)```", _SETUP + SECTIONS[title], re.S)
        (tmp_path / "section.py").write_text("\n".join(blocks))
        return runpy.run_path(str(tmp_path / "section.py"))

    return run_section


def test_no_section_is_left_out():
    assert set(SECTIONS) == {*VALUES, DATA, EXPORT, RAGGED}


@pytest.mark.parametrize("title", VALUES)
def test_the_values_are_those_in_the_comments(run, title):
    found = run(title)
    for name, expected in VALUES[title].items():
        assert found[name].shape == np.shape(expected)
        np.testing.assert_allclose(np.float64(found[name]), expected, 1e-6, err_msg=name)


def test_the_dataset_loses_an_example_and_some_tokens(run):
    cleaned = run(DATA)["cleaned"]
    assert cleaned["title"].numpy().tolist() == [b"a", b"c", b"d"]
    assert cleaned["tokens"].to_list() == [[5, 6], [], [8, 9]]


def test_the_ragged_model_learns(run):
    losses = run(RAGGED)["losses"]
    assert losses[0] > 0.3
    assert max(losses[-2:]) < 0.05


def test_the_export_has_only_stock_ops_and_runs_in_tflite(run, tmp_path):
    lite = run(EXPORT)["lite"]
    assert b"TfWhere>" not in (tmp_path / "scorer/1/saved_model.pb").read_bytes()
    inputs = {"x": np.arange(9, dtype=np.float32).reshape(3, 3), "lengths": np.int32([3, 1, 0])}
    (scores,) = tf.lite.Interpreter(model_content=lite).get_signature_runner()(**inputs).values()
    assert scores.tolist() == [3, 3, 0]
    assert tf.saved_model.load("scorer/1").score(**inputs).numpy().tolist() == [3, 3, 0]
