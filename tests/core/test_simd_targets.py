"""Kernels give the same answers on every SIMD target and thread count."""

import pytest

import tf_where as tw
from tests import processes

TARGETS = ["baseline", "avx2", "avx512"]
LOWER_TARGETS = TARGETS[: TARGETS.index(tw.build_info()["simd"])]
KERNEL_TESTS = sorted((processes.ROOT / "tests").glob("*/test_*_kernels.py"))


def run_tests(target, files, **settings):
    code = """
        import sys, pytest, tf_where
        assert tf_where.build_info()["simd"] == sys.argv[1]
        sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *sys.argv[2:]]))
    """
    # An odd number of threads moves the ends of the ranges too.
    settings |= {"TF_WHERE_SIMD": target, "TF_NUM_INTRAOP_THREADS": "5", "CUDA_VISIBLE_DEVICES": ""}
    return processes.run_code(code, target, *files, **settings)


@pytest.mark.parametrize("target", LOWER_TARGETS)
def test_kernel_tests_pass_on_a_lower_target(target):
    assert " passed" in run_tests(target, KERNEL_TESTS)


def test_products_pass_without_the_instructions_for_dot_products():
    files = [each for each in KERNEL_TESTS if each.parent.name == "rows"]
    assert " passed" in run_tests(tw.build_info()["simd"], files, TF_WHERE_DOT_PRODUCTS="0")


def test_a_cap_never_raises_the_target_above_the_machines():
    code = "import tf_where; print(tf_where.build_info()['simd'])"
    capped, free = (processes.run_code(code, TF_WHERE_SIMD=cap) for cap in ("avx512", ""))
    assert capped == free


def test_an_unknown_target_is_refused_with_the_choices():
    code = """
        try:
            import tf_where
        except ValueError as error:
            print(error)
    """
    assert "'avx3'. Set it to avx512, avx2" in processes.run_code(code, TF_WHERE_SIMD="avx3")
    assert "'no'. Set it to 0 or 1" in processes.run_code(code, TF_WHERE_DOT_PRODUCTS="no")


def test_sums_have_the_same_bits_on_any_thread_count():
    code = """
        import hashlib, numpy as np, tensorflow as tf, tf_where as tw
        rng = np.random.default_rng(0)
        digest = hashlib.sha256()
        for scale in 1, 1e-41:  # The second makes denormals.
            grad = tf.constant((scale * rng.normal(size=(700, 900, 3))).astype("float32"))
            for shape in [], [3], [900, 1], [700, 1, 1], [900, 3], [700, 1, 3]:
                x = tf.zeros(shape)
                with tf.GradientTape() as tape:
                    tape.watch(x)
                    out = tw.where_v2(rng.random(grad.shape) < 0.5, x, 0)
                dx = tape.gradient(out, x, grad).numpy()
                assert dx.view("int32").any()
                digest.update(dx.tobytes())
        for rows, depth, units in (3, 900, 5000), (70, 900, 300), (2500, 100, 70):
            x, kernel = (tf.constant(rng.random((n, depth), "float32")) for n in (rows, units))
            with tf.GradientTape() as tape:
                tape.watch([x, kernel])
                out = tw.dense(x, kernel, where=x[:, 0] < 0.9, transpose_kernel=True)
            for each in out, *tape.gradient(out, [x, kernel], out):
                digest.update(each.numpy().tobytes())
        x, kernel = (tf.constant(rng.random((n, 64), "float32")) for n in (640, 4000))
        with tf.GradientTape() as tape:
            tape.watch(x)
            options = {"where": rng.random(640) < 0.94, "transpose_kernel": True}
            out = tw.linear_cross_entropy(x, kernel, np.arange(640), **options)
        digest.update(tape.gradient(out, x).numpy().tobytes())
        print(digest.hexdigest())
    """
    digests = {processes.run_code(code, TF_NUM_INTRAOP_THREADS=n) for n in ("1", "2", "7")}
    assert len(digests) == 1


def test_no_thread_works_on_after_a_call():
    code = """
        import time, tensorflow as tf, tf_where as tw
        x, kernel = tf.ones([1, 1000]), tf.ones([1000, 1000])
        for _ in range(100):
            tw.dense(x, kernel)
        time.sleep(0.2)
        start = time.process_time()
        time.sleep(1)
        print(time.process_time() - start)
    """
    assert float(processes.run_code(code, TF_NUM_INTRAOP_THREADS="4")) < 0.05
