"""The examples run, and show what they claim to."""

import re

from tests import processes


def test_the_demo_learns_and_matches_tf_where():
    output = processes.run("examples/masked_attention.py")
    first, last = map(float, re.search(r"where_v2 +loss (\S+) -> (\S+),", output).groups())
    assert last < first / 10
    assert "weights match" in output
