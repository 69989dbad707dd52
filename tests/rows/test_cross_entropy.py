"""`linear_cross_entropy` in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import tf_where as tw
from tests.keras.compare import live_ops
from tests.modes import SHAPE_ERRORS, raising_modes
from tests.rows import reference
from tests.rows.reference import assert_close, poisoned, with_gradients

MASK = np.array([[1, 0, 1], [0, 1, 1]], bool)
FORWARD, BACKWARD = "TfWhere>LinearCrossEntropy", "TfWhere>LinearCrossEntropyGrad"
ALL_OPTIONS = {"transpose_kernel": True, "label_smoothing": 0.25, "soft_cap": 2.0}


def random_arrays(rows=(2, 3), depth=4, classes=5, dtype=np.float64):
    """The inputs, the kernel, the bias, the labels and an incoming gradient."""
    rng = np.random.default_rng(0)
    floats = (rng.normal(size=s).astype(dtype) for s in [(*rows, depth), (depth, classes), classes])
    wide = np.float64 if dtype == np.float64 else np.float32
    return [*floats, rng.integers(0, classes, rows), rng.normal(size=rows).astype(wide)]


def check(mode, where, values, tolerance=1e-12, **options):
    x, kernel, bias, labels, grad = values
    kernel = kernel.T if options.get("transpose_kernel") else kernel
    chosen = reference.chosen_rows(x, where)

    def step(x, kernel, bias, labels, grad, where=None):
        def loss(x, kernel, bias):
            return tw.linear_cross_entropy(x, kernel, labels, bias, where=where, **options)

        return with_gradients(loss, [x, kernel, bias], grad)

    given = np.where(chosen, labels, -100), np.where(chosen, grad, grad.dtype.type(np.nan))
    found = mode(
        step, poisoned(x, where), kernel, bias, *given, *([] if where is None else [where])
    )
    assert [each.dtype for each in found] == [grad.dtype] + [x.dtype] * 3
    wanted = reference.cross_entropy(x, kernel, bias, labels, grad, where, **options)
    assert_close(found, wanted, tolerance)
    assert not found[0][~chosen].any()
    assert not found[1][~chosen].any()


@pytest.mark.parametrize(
    ("where", "options"), [(MASK, {}), (None, ALL_OPTIONS), (MASK[:1, :, None], ALL_OPTIONS)]
)
def test_losses_and_gradients_with_nan_in_the_other_rows(mode, where, options):
    check(mode, where, random_arrays(), **options)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("options", [{}, ALL_OPTIONS], ids=["plain", "options"])
def test_the_stock_form_in_blocks(mode, options):
    check(mode, MASK, random_arrays(), **options)


def eagerly(function, *arrays):
    return [each.numpy() for each in function(*map(tf.constant, arrays))]


@pytest.mark.usefixtures("form", "small_blocks")
@pytest.mark.parametrize("rows", [(), (0,), (2, 3)], ids=str)
@pytest.mark.parametrize("where", [np.True_, np.False_])
def test_one_row_no_rows_and_nothing_scored(rows, where):
    check(eagerly, where, [np.asarray(each) for each in random_arrays(rows)])


@pytest.mark.usefixtures("form", "small_blocks")
@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float16, 2e-3), (tf.bfloat16, 1e-2)])
def test_half_types_give_float32_losses(dtype, tolerance):
    check(eagerly, MASK, random_arrays(dtype=dtype.as_numpy_dtype), tolerance)


@pytest.mark.usefixtures("form", "small_blocks")
def test_huge_logits_and_classes_that_a_bias_rules_out():
    x, kernel, bias, labels, grad = random_arrays()
    bias[:2] = -np.inf
    check(eagerly, MASK, [x, kernel, bias + 1e6, labels % 3 + 2, grad], 1e-9)


def test_values_as_people_pass_them(form):
    x, kernel, bias, labels, grad = random_arrays(dtype=np.float32)
    wanted = reference.cross_entropy(x, kernel, bias, labels, grad, MASK)[:1]
    for given in labels.tolist(), np.uint8(labels), labels[..., None], tf.Variable(labels):
        options = {"where": MASK.tolist(), "label_smoothing": np.float64(0)}
        found = tw.linear_cross_entropy(x.tolist(), tf.Variable(kernel), given, bias, **options)
        assert_close([found], wanted, 1e-6)


@raising_modes
@pytest.mark.parametrize("label", [-1, 5, 1 << 32])
def test_a_selected_label_that_is_no_class(mode, label):
    x, kernel, _, labels, _ = random_arrays()
    labels[0, 0] = label
    with pytest.raises(SHAPE_ERRORS, match=r"labels holds .* where="):
        mode(lambda *a: tw.linear_cross_entropy(*a[:3], where=a[3]), x, kernel, labels, MASK)


@pytest.mark.parametrize(
    ("argument", "shape"),
    [
        ("labels", (3, 2)),
        ("labels", (6,)),
        ("labels", (2, 3, 5)),
        ("kernel", (4, 0)),
        ("bias", (4,)),
    ],
    ids=str,
)
def test_a_shape_that_does_not_fit(mode, argument, shape):
    shapes = {"inputs": (2, 3, 4), "kernel": (4, 5), "labels": (2, 3)} | {argument: shape}
    given = [np.zeros(each, "i4" if name == "labels" else "f4") for name, each in shapes.items()]
    with pytest.raises(SHAPE_ERRORS, match=f"linear_cross_entropy: {argument} |{argument}_must_"):
        mode(tw.linear_cross_entropy, *given)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"labels": [0.0]}, TypeError),
        ({"label_smoothing": 1.5}, ValueError),
        ({"label_smoothing": "0"}, TypeError),
        ({"label_smoothing": True}, TypeError),
        ({"soft_cap": 0}, ValueError),
        ({"soft_cap": np.inf}, ValueError),
    ],
    ids=str,
)
def test_a_wrong_argument(change, error):
    with pytest.raises(error, match=f"linear_cross_entropy: {next(iter(change))} .*Pass"):
        tw.linear_cross_entropy(**{"inputs": [[1.0]], "kernel": [[1.0]], "labels": [0]} | change)


# How the losses are summed up, and whether their gradient depends on their values.
TOTALS = {
    "sum": (tf.reduce_sum, False),
    "weighted": (lambda x: tf.reduce_mean(x * [1.0, 0, 3]) / tf.cast(tf.size(x), x.dtype), False),
    "masked mean": (lambda x: tw.reduce_mean(x, where=MASK), False),
    "squares": (lambda x: tf.reduce_sum(x * x), True),
    "the worst": (lambda x: tf.reduce_mean(tf.boolean_mask(x, x > 1.5)), True),
    "the greatest": (lambda x: tw.reduce_max(x, where=MASK), True),
}


@pytest.mark.cpu
@pytest.mark.parametrize("name", TOTALS)
@pytest.mark.parametrize("uses_a_tape", [False, True])
def test_a_graph_computes_the_logits_once_if_it_can(name, uses_a_tape):
    (total, reads_values), (x, kernel, bias, labels, _) = TOTALS[name], random_arrays()

    def step(x, kernel, labels):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            losses = tw.linear_cross_entropy(x, kernel, labels, bias, where=MASK)
            loss = total(losses)
        differentiate = tape.gradient if uses_a_tape or tf.executing_eagerly() else tf.gradients
        return loss, *differentiate(loss, [x, kernel]), losses + 1

    tensors = list(map(tf.constant, (x, kernel, labels)))
    specs = [tf.TensorSpec([None, *each.shape[1:]], each.dtype) for each in tensors]
    function = tf.function(step, specs, autograph=False).get_concrete_function()
    assert_close(function(*tensors), list(map(np.asarray, step(*tensors))), 1e-12)
    types = [op.type for op in live_ops(function.outputs)]
    assert (types.count(FORWARD), types.count(BACKWARD)) == (reads_values, 1)


@pytest.mark.cpu
def test_a_frozen_head_gets_no_gradient():
    x, kernel, _, labels, _ = map(tf.constant, random_arrays())

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            losses = tw.linear_cross_entropy(x, kernel, labels)
        return tape.gradient(losses, x)

    (op,) = (op for op in live_ops(step.get_concrete_function(x).outputs) if op.type == BACKWARD)
    assert (op.get_attr("num_dinputs"), op.get_attr("num_dkernels")) == (1, 0)


@pytest.mark.usefixtures("small_blocks")
def test_a_portable_saved_model_keeps_its_gradient(tmp_path):
    x, kernel, bias, labels, grad = random_arrays()
    module = tf.Module()
    module.loss = tf.function(
        lambda *a: tw.linear_cross_entropy(*a[:2], labels, a[2], where=MASK),
        [tf.TensorSpec(each.shape, each.dtype) for each in (x, kernel, bias)],
    )
    with tw.portable():
        tf.saved_model.save(module, str(tmp_path))
    found = with_gradients(tf.saved_model.load(str(tmp_path)).loss, [x, kernel, bias], grad)
    assert_close(found, reference.cross_entropy(x, kernel, bias, labels, grad, MASK), 1e-12)
