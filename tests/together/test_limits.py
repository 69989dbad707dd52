"""Absurd arguments and a lack of memory give errors."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests import processes

CALLS = {
    "boolean_mask": (lambda **k: tw.boolean_mask([1.0], [True], **k), "axis size batch_dims"),
    "boolean_unmask": (lambda **k: tw.boolean_unmask([1.0], [True], **k), "batch_dims"),
    "argwhere": (lambda **k: tw.argwhere([True], **k), "size batch_dims"),
    "nonzero": (lambda **k: tw.nonzero([True], **k), "size batch_dims"),
    "unique": (lambda **k: tw.unique([1], **k), "axis size batch_dims"),
    "masked_map": (lambda **k: tw.masked_map(tf.abs, [1.0], [True], **k), "chunk_size"),
}


@pytest.mark.parametrize("value", [2**63, -(2**63) - 1, 10**30, np.uint64(2**64 - 1), -(2**31)])
@pytest.mark.parametrize(
    ("function", "argument"),
    [(name, each) for name, (_, arguments) in CALLS.items() for each in arguments.split()],
)
def test_every_integer_argument_has_a_range(form, function, argument, value):
    with pytest.raises(ValueError, match=f"{function}: {argument} is {value}"):
        CALLS[function][0](**{argument: value})


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("axis", lambda n: tw.reduce_sum([1.0], n, where=True)),
        ("axis", lambda n: tw.softmax([1.0], n, where=True)),
        ("count", lambda n: tw.boolean_unmask(tw.Padded([1], n), [True])),
        ("fill_value", lambda n: tw.argwhere([0], size=1, fill_value=n)),
        (
            "query_offset",
            lambda n: tw.dot_product_attention(*[[[[[1.0]]]]] * 3, is_causal=True, query_offset=n),
        ),
    ],
)
def test_the_greatest_uint64_is_not_taken_for_minus_one(argument, call):
    greatest = tf.constant(2**64 - 1, tf.uint64)
    with pytest.raises(ValueError, match=f"{argument} .* 18446744073709551615"):
        call(greatest)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{argument} must be from"):
        tf.function(call, autograph=False)(greatest)


CAP = """
    import contextlib, resource, numpy as np, tensorflow as tf, tf_where as tw

    def cap(megabytes):
        with open("/proc/self/statm") as sizes:
            used = int(sizes.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))

    # Starts the threads, which take address space too.
    tf.function(lambda x: tw.unique(x, size=2), jit_compile=True)(tf.range(500_000))
    tw.unique(tf.range(500_000))
"""


@pytest.mark.cpu
def test_an_absurd_size_is_an_error():
    code = """
    x = tf.constant([1.0, 0.0])
    calls = [
        lambda x, size: tw.boolean_mask(x, x, size=size),
        lambda x, size: tw.argwhere(x, size=size),
        lambda x, size: tw.nonzero(x, size=size),
        lambda x, size: tw.unique(x, size=size),
    ]
    cap(2048)
    for block in contextlib.nullcontext, tw.portable:
        for call in calls:
            for size in 2**31 - 2, 2**33, 2**48:
                for jit in None, False, True:
                    trace = tf.function(jit_compile=jit, autograph=False)
                    run = call if jit is None else trace(call)
                    try:
                        with block():
                            tf.nest.flatten(run(x, size))[0].shape
                        print("no error", jit, size)
                    except (tf.errors.OpError, ValueError) as error:
                        print(type(error).__name__, jit, size)
    """
    output = processes.run_code(CAP + code, **processes.FAILING_AT_ONCE)
    lines = [line.split() for line in output.splitlines()]
    assert len(lines) == 72
    assert {line[0] for line in lines if line[1] != "True"} == {"ResourceExhaustedError"}
    assert {line[0] for line in lines} <= {"ResourceExhaustedError", "ValueError"}


@pytest.mark.cpu
def test_scratch_that_does_not_fit_is_an_error():
    code = """
    x = tf.random.uniform([2**24], 0, 2**62, tf.int64, seed=0)
    nothing = tf.zeros([2**27, 0], tf.bool)
    cap(300)  # Room for the results of unique, but not for its scratch.
    for call in (
        lambda: tw.unique(x, size=1),
        lambda: tw.unique(x, size=1, sorted=False),
        lambda: tw.boolean_unmask(nothing, nothing, batch_dims=1),
    ):
        try:
            call()
        except tf.errors.ResourceExhaustedError:
            print("exhausted")
    print(tw.unique([2, 1, 2]).values.numpy())
    """
    output = processes.run_code(CAP + code, **processes.FAILING_AT_ONCE)
    assert output.splitlines() == ["exhausted"] * 3 + ["[1 2]"]


@pytest.mark.cpu
def test_tensorflows_allocator_counts_the_scratch_of_unique():
    code = """
        import tensorflow as tf, tf_where as tw
        x = tf.random.uniform([2**20], 0, 2**62, tf.int64, seed=0)
        tf.config.experimental.reset_memory_stats("CPU:0")
        tw.unique(x, size=1)
        print(tf.config.experimental.get_memory_info("CPU:0")["peak"] // 2**20)
    """
    bytes_per_row = int(processes.run_code(code, TF_CPU_ALLOCATOR_USE_BFC="1"))
    assert bytes_per_row >= 16 + 16  # The input and the inverse take 16.


def test_portable_unique_of_strings_takes_memory_by_their_total_bytes():
    code = """
        import resource, tensorflow as tf, tf_where as tw
        words = [f"{i % 7000}".encode() for i in range(10_000)] + [b"x" * 20_000]
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        with tw.portable():
            tw.unique(tf.constant(words[:9]))
            before = peak()
            assert tw.unique(tf.constant(words)).values.numpy().tolist() == sorted(set(words))
        print(peak() - before)
    """
    assert int(processes.run_code(code)) < 30  # MiB. The count times the longest is 190.
