"""The examples run, and show what they claim to."""

import re
import runpy

import numpy as np
import pytest

from tests import processes


@pytest.mark.cpu
def test_the_demo_learns_and_matches_stock_keras():
    output = processes.run("examples/fused_transformer.py")
    first, last = map(float, re.search(r"fused +loss (\S+) -> (\S+) ", output).groups())
    assert last < first / 2
    assert "losses match" in output


def test_the_loss_is_nan_with_tf_where_and_converges_with_apply_where():
    assert processes.run("examples/safe_loss.py").splitlines() == [
        "tf.where        scale nan, exponent nan",
        "tw.apply_where  scale 2.000, exponent 1.500",
    ]


def test_nearest_neighbours_match_all_pairs():
    assert "distances match" in processes.run("examples/nearest_neighbours.py")


def test_routed_experts_learn_as_dense_ones_do():
    example = runpy.run_path(str(processes.ROOT / "examples/experts.py"))
    dense, routed = (example["train"](example[way])[0] for way in ("dense", "routed"))
    assert routed[-1] < routed[0] / 5
    np.testing.assert_allclose(routed, dense, 1e-2)


def test_the_readme_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", (processes.ROOT / "README.md").read_text(), re.S)
    model = "from examples.fused_transformer import transformer; model = transformer()\n"
    output = processes.run_code("".join([model, *blocks, "print(values.numpy(), int(count))"]))
    assert "skips the padding" in output
    assert output.endswith("[2. 4. 0.] 2\n")
