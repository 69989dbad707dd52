"""The products in the programs that the stock forms hand to XLA."""

import math
import re

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.modes import MODES
from tests.rows.test_cross_entropy import MASK, check, random_arrays
from tf_where._reductions import matmul

WHERE = np.arange(1024) % 4 == 0
# A function, the shapes of its inputs, and the products that the plain idiom takes with gradients.
FORMS = {
    "dense": (lambda *a: tw.dense(*a, activation="gelu", where=WHERE), [(1024, 8), (8, 4)], 3),
    "loss": (
        lambda *a: tw.linear_cross_entropy(*a, np.arange(1024), where=WHERE),
        [(1024, 8), (8, 2048)],
        3,
    ),
    "attention": (lambda *a: tw.dot_product_attention(*a, is_causal=True), [(2, 16, 4, 8)] * 3, 6),
}


def program(name, dtype, stage):
    function, shapes, _ = FORMS[name]

    @tf.function(jit_compile=True, autograph=False)
    def step(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return result, tape.gradient(
            result, inputs, tf.random.stateless_normal(tf.shape(result), [0, 0], dtype=result.dtype)
        )

    with tw.portable():
        return step.experimental_get_compiler_ir(*(tf.ones(s, dtype) for s in shapes))(stage)


@pytest.mark.parametrize(("dtype", "short"), [(tf.bfloat16, "bf16"), (tf.float16, "f16")])
@pytest.mark.parametrize("name", FORMS)
def test_every_product_has_half_operands(name, dtype, short):
    text = program(name, dtype, "stablehlo")
    operands = re.findall(r"stablehlo\.dot.*: \(tensor<\S+x(\w+)>, tensor<\S+x(\w+)>\)", text)
    assert len(operands) >= FORMS[name][2]
    assert set(operands) == {(short, short)}


def product_sizes(name):
    """The shape of the result of each product that is left after XLA's optimizations."""
    found = re.findall(r"f32\[([\d,]+)\]\S* dot\(", program(name, tf.float32, "optimized_hlo"))
    return [math.prod(map(int, each.split(","))) for each in found]


@pytest.mark.cpu
def test_the_loss_takes_three_products_of_one_block_of_rows():
    assert sorted(product_sizes("loss")) == [128 * 8, 8 * 2048, 128 * 2048]


@pytest.mark.cpu
def test_attention_takes_the_products_of_the_idiom_and_more_only_for_a_single_head():
    of_all_heads = [size for size in product_sizes("attention") if size > 16 * 8]
    assert sorted(of_all_heads) == [8 * 16 * 8] * 4 + [8 * 16 * 16] * 2


def test_a_float16_product_may_pass_its_range_before_the_bias():
    given = np.float16([[256, 256]]), np.float16([[128], [129]]), np.float16([-64000])
    assert MODES["portable_xla"](tw.dense, *given).tolist() == [[1792]]


@pytest.mark.usefixtures("small_blocks")
def test_the_bfloat16_products_that_a_gpu_gets_outside_xla(monkeypatch):
    monkeypatch.setattr(matmul, "may_run_on_a_gpu", lambda: True)
    check(MODES["portable_function"], MASK, random_arrays(dtype=tf.bfloat16.as_numpy_dtype), 2e-2)
    for function, shapes, _ in FORMS["dense"], FORMS["attention"]:
        with tw.portable():
            traced = tf.function(function).get_concrete_function(
                *(tf.TensorSpec(s, tf.bfloat16) for s in shapes)
            )
        ops = [op for op in traced.graph.get_operations() if "MatMul" in op.type]
        assert {op.inputs[0].dtype for op in ops} == {tf.bfloat16}
