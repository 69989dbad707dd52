"""No input aborts the process, threads do not disturb each other, and nothing leaks."""

import concurrent.futures

import numpy as np

import tf_where as tw
from tests import processes
from tests.arrays import assert_same_bits


def test_every_raw_op_survives_inconsistent_inputs_under_a_memory_cap():
    options = processes.FAILING_AT_ONCE | {"CUDA_VISIBLE_DEVICES": ""}
    assert "no abort" in processes.run("-m", "tests.together.fuzz_raw_ops", **options)


def test_many_threads_at_once_get_right_answers():
    def work(seed):
        rng = np.random.default_rng(seed)
        for size in (7, 300_000) * 4:
            x = rng.integers(-99, 99, size)
            assert_same_bits(tw.where_v2(x > 0, x, seed), np.where(x > 0, x, seed))
            assert_same_bits(tw.boolean_mask(x, x > seed), x[x > seed])
            assert_same_bits(tw.argwhere(x), np.argwhere(x))
            assert_same_bits(tw.unique(x).values, np.unique(x))

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


def test_memory_stays_flat_over_many_calls():
    code = """
        import resource, tensorflow as tf, tf_where as tw
        x, edges = tf.range(64.0), tf.eye(8, dtype=tf.bool)
        mask, words = x % 2 > 0, tf.constant(["a string that lives on the heap"] * 64)

        @tf.function
        def others():
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = tw.apply_where(mask, x, tf.sqrt)
            strings = tw.unique(tw.boolean_mask(tw.where_v2(mask, words, ""), x))
            return tape.gradient(y, x), strings, tw.argwhere(x), tw.is_dag(edges)

        def peak_after(calls):
            for i in range(calls):
                tw.where_v2(mask, x, i)
                if i % 5 == 0:
                    others()
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        warm = peak_after(5000)
        print(peak_after(100_000) - warm)
    """
    assert int(processes.run_code(code)) < 2048  # KiB, or 20 bytes a call.
