"""Large results reuse the memory of earlier ones."""

import resource
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_where as tw


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_results_that_are_held_share_no_memory():
    mask = tf.ones([1 << 18], tf.bool)
    held = []
    for value in range(12):
        held.append(tw.where_v2(mask, value, -1))
        tw.where_v2(mask, -2, -1)  # It is freed at once, for the next to take.
    for value, result in enumerate(held):
        np.testing.assert_array_equal(result, value)


def test_sizes_that_never_repeat_pile_up_no_more_than_the_limit():
    mask = tf.ones([1 << 24], tf.bool)
    before = resident_bytes()
    for size in np.geomspace(1 << 20, 1 << 24, 40).astype(int):  # 900 MiB in all.
        tw.where_v2(mask[:size], 1.0, 0.0)
    assert resident_bytes() - before < 256 << 20
