"""A fused model gives the values of the stock one."""

import contextlib
import json
import pickle
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_where as tw
from tests import processes
from tests.keras import compare
from tests.keras.compare import ATTENTION, TOKENS, VALID, check_fused
from tests.modes import native_ops
from tests.together import test_tflite
from tf_where.keras import _self_check
from tf_where.keras._steps import traced

pytestmark = pytest.mark.cpu

X = np.random.default_rng(0).normal(size=(5, 6, 8)).astype(np.float32)
PAIRS = np.random.default_rng(0).random((5, 6, 6)) < 0.4

# With dropout Keras takes another path, which treats a query that sees nothing in another way.
both_paths = pytest.mark.parametrize("dropout", [0.0, 0.5])
KINDS = {
    "multi_head": lambda **k: layers.MultiHeadAttention(2, 4, value_dim=3, name="attention", **k),
    "grouped": lambda **k: layers.GroupQueryAttention(4, 4, 2, name="attention", **k),
}
both_kinds = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def on_tokens(attention, length=None, **options):
    tokens = keras.Input([length], dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    return keras.Model(tokens, attention(x, x, **options))


def is_fused(model, inputs=TOKENS):
    return ATTENTION in native_ops(compare.ops_of(model, inputs))


@both_kinds
@both_paths
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("settings", [{}, {"sliding_window": 2, "use_gate": True}], ids=str)
def test_self_attention_with_a_keras_mask(make, dropout, causal, settings):
    model = on_tokens(make(dropout=dropout, **settings), use_causal_mask=causal)
    assert check_fused(model, TOKENS).fused == ["attention"]


@both_kinds
@both_paths
@pytest.mark.parametrize(
    "mask",
    [PAIRS, PAIRS[:, :1], PAIRS[:, None], PAIRS * np.float32(0.5) + PAIRS[::-1] * np.float32(0.25)],
    ids=["pairs", "keys", "rank_4", "fractions"],
)
@pytest.mark.parametrize("causal", [False, True])
def test_a_mask_that_is_passed(make, dropout, mask, causal):
    x, allowed = keras.Input(X.shape[1:]), keras.Input(mask.shape[1:], dtype=mask.dtype.name)
    result = make(dropout=dropout)(x, x, attention_mask=allowed, use_causal_mask=causal)
    check_fused(keras.Model([x, allowed], result), [X, mask])


@both_paths
@pytest.mark.parametrize("jit", [None, False, True])
def test_cross_attention_by_a_shared_layer(dropout, jit):
    inputs = [keras.Input([None], dtype="int32") for _ in range(2)]
    embedding, attention = (
        layers.Embedding(9, 8, mask_zero=True),
        KINDS["multi_head"](dropout=dropout),
    )
    a, b = map(embedding, inputs)
    model = keras.Model(
        inputs, [attention(a, b, layers.Dense(8)(b)), attention(b, a, use_causal_mask=True)]
    )
    check_fused(model, [TOKENS, TOKENS[::-1, :4]], jit, attentions=2)


@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("mixed_float16", 3e-3), ("mixed_bfloat16", 2e-2), ("float64", 1e-6)],
    indirect=["policy"],
)
@both_paths
def test_other_precisions(policy, tolerance, dropout):
    def model():
        return compare.randomized(on_tokens(KINDS["multi_head"](dropout=dropout)))

    fused = model()
    tw.keras.fuse(fused)
    assert is_fused(fused)
    found = compare.observe(fused, TOKENS)
    keras.config.set_dtype_policy("float32")  # The stock model's own rounding is no standard.
    compare.assert_close(found, compare.observe(model(), TOKENS), tolerance)


@pytest.mark.parametrize("floatx", ["bfloat16", "float16", "float64"])
def test_another_default_float_type(floatx, monkeypatch):
    monkeypatch.setattr(_self_check, "_of_class", _self_check._of_class.__wrapped__)
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(floatx)
    try:
        parts = layers.MultiHeadAttention(2, 4), layers.GroupQueryAttention(4, 4, 2)
        x = keras.Input(X.shape[1:])
        result = layers.Softmax()(parts[0](x, x) + parts[1](x, x), mask=X[:1] > 0)
        model = keras.Model(x, result)
        assert len(tw.keras.fuse(model).fused) == 3
        assert compare.kernels_of(model, X) == {ATTENTION: 2, compare.SOFTMAX: 1}
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")


@both_kinds
@both_paths
def test_arguments_that_are_no_tensors(make, dropout):
    layer = make(dropout=dropout)
    layer.build(X.shape, X.shape)
    heads = np.float32(np.random.default_rng(0).normal(size=(5, 6, 4, 4)))

    def observe():
        return [
            layer(X, X, attention_mask=PAIRS.tolist(), use_causal_mask=True),
            layer(X, X, value_mask=VALID.tolist(), attention_mask=np.int32(PAIRS).tolist()),
            layer._compute_attention(heads, heads, heads, PAIRS)[0],
            layer._compute_attention(heads, heads, heads)[0],
        ]

    wanted = observe()
    assert tw.keras.fuse(layer).fused
    compare.assert_close(observe(), wanted)


@both_kinds
def test_a_dropout_of_everything(make):
    model = compare.randomized(on_tokens(make(dropout=1.0)))
    wanted = model(TOKENS, training=True)
    check_fused(model, TOKENS)
    compare.assert_close(model(TOKENS, training=True), wanted)


@both_paths
@pytest.mark.parametrize("skip_padding", [False, True])
def test_a_model_of_any_length_converts_to_tflite(dropout, skip_padding):
    model = compare.randomized(on_tokens(KINDS["multi_head"](dropout=dropout)))
    wanted = model(TOKENS)
    tw.keras.fuse(model, skip_padding=skip_padding)
    # The model notices the converter, with or without `portable()`.
    with tw.portable() if dropout else contextlib.nullcontext():
        lites = test_tflite.interpreters(tf.lite.TFLiteConverter.from_keras_model(model))
    for lite in lites:
        (found,) = test_tflite.run(lite, TOKENS)
        compare.assert_close(found, compare.masked(wanted, VALID if skip_padding else None))


@pytest.mark.parametrize("axis", [-1, 1, [1]])
@pytest.mark.parametrize(
    "mask", [VALID[..., None], (X > 0) * np.float32(0.75)], ids=["bools", "floats"]
)
def test_a_softmax_layer(axis, mask):
    x, allowed = keras.Input(X.shape[1:]), keras.Input(mask.shape[1:], dtype=mask.dtype.name)
    result = layers.Softmax(axis, name="softmax")(layers.Dense(8, name="dense")(x), mask=allowed)
    report = check_fused(keras.Model([x, allowed], result), [X, mask], attentions=0, softmaxes=1)
    assert report.fused == ["dense", "softmax"]


class SelfAttention(layers.MultiHeadAttention):
    def call(self, x):
        return super().call(x, x, use_causal_mask=True)


class Squared(layers.MultiHeadAttention):
    def _masked_softmax(self, scores, attention_mask=None):
        return super()._masked_softmax(scores**2, attention_mask)


class ReadsScores(layers.MultiHeadAttention):
    def call(self, query, value, key=None):
        projected = [self._query_dense(query), self._key_dense(value), self._value_dense(value)]
        return self._compute_attention(*projected)[1]


class Subclassed(keras.Model):
    def __init__(self, attention):
        super().__init__(name="model")
        self.inner = [attention]

    def call(self, x):
        return self.inner[0](x, x)


def test_a_subclassed_model_and_a_subclass_that_only_wraps_the_call():
    assert check_fused(Subclassed(KINDS["grouped"]()), X[:, :1]).fused == ["model/attention"]
    attention = SelfAttention(2, 4)
    attention.build(X.shape, X.shape)
    assert check_fused(attention, X).fused


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Squared(2, 4), "its own _masked_softmax"),
        (lambda: ReadsScores(2, 4, dropout=0.1), "calls _compute_attention"),
        (lambda: layers.MultiHeadAttention(2, 4, attention_axes=(1, 2)), "other axes"),
    ],
)
def test_what_cannot_be_proven_keeps_its_path(make, reason):
    report = check_fused(Subclassed(make()), X[:, :, None] if "axes" in reason else X, attentions=0)
    assert not report.fused
    assert reason in str(report)


def test_a_request_for_the_scores_gets_them():
    report = check_fused(
        on_tokens(KINDS["multi_head"](), return_attention_scores=True),
        TOKENS,
        attentions=0,
        softmaxes=1,
    )
    assert "scores" in report.skipped["attention"]
    model = on_tokens(attention := KINDS["multi_head"](sliding_window=3))
    wanted = attention(X, X, use_causal_mask=True, return_attention_scores=True)
    tw.keras.fuse(model)
    compare.assert_close(
        attention(X, X, use_causal_mask=True, return_attention_scores=True), wanted
    )


def test_dropout_is_drawn_anew_in_training_and_has_the_stock_mean():
    model = compare.randomized(on_tokens(KINDS["multi_head"](dropout=0.3, seed=0)))
    wanted = model(TOKENS)
    tw.keras.fuse(model)
    batch = np.tile(TOKENS, [2000, 1])
    first, second = (model(batch, training=True).numpy() for _ in range(2))
    assert not np.allclose(first, second)
    compare.assert_close(first.reshape(-1, *wanted.shape).mean(0), wanted, 0.03)


def test_no_tensor_grows_with_the_square_of_the_length():
    model = on_tokens(KINDS["multi_head"](sliding_window=9), 1000, use_causal_mask=True)
    tokens = np.ones((1, 1000), np.int32)
    assert compare.largest_tensor(model, tokens) >= 1000**2
    tw.keras.fuse(model)
    assert compare.largest_tensor(model, tokens) <= 8 * 1000


@pytest.mark.parametrize("jit", [False, True])
def test_fit_evaluate_and_predict_after_compile(jit):
    def history(fuses):
        model = compare.randomized(on_tokens(KINDS["multi_head"]()))
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit)
        model.predict(TOKENS, verbose=0)
        if fuses:
            tw.keras.fuse(model)
            assert model.predict_function is None
        losses = model.fit(TOKENS, X, epochs=3, shuffle=False, verbose=0).history["loss"]
        return losses, model.evaluate(TOKENS, X, verbose=0), model.predict(TOKENS, verbose=0)

    compare.assert_close(history(True), history(False))


def test_twice_over_undone_and_with_no_effect_on_other_models():
    model, other = (on_tokens(KINDS["multi_head"]()) for _ in range(2))
    config, paths = json.dumps(model.get_config()), [each.path for each in model.weights]
    assert tw.keras.fuse(model) == tw.keras.fuse(model)
    assert (json.dumps(model.get_config()), [each.path for each in model.weights]) == (
        config,
        paths,
    )
    assert [is_fused(m) for m in (model, other, keras.models.clone_model(model))] == [
        True,
        False,
        False,
    ]
    tw.keras.unfuse(model)
    assert not is_fused(model)


def test_a_model_that_is_not_built_yet():
    model = Subclassed(KINDS["multi_head"]())
    report = tw.keras.fuse(model)
    assert (report.fused, list(report.skipped)) == (["model/attention"], ["model"])
    model(X)
    assert is_fused(model, X)


@pytest.mark.parametrize("skip_padding", [False, True])
def test_saved_and_exported_models_open_without_the_package(tmp_path, skip_padding):
    model = compare.randomized(on_tokens(KINDS["multi_head"]()))
    stock = model(TOKENS)
    tw.keras.fuse(model, skip_padding=skip_padding)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "native", verbose=False)
    with tw.portable():
        model.export(tmp_path / "portable", verbose=False)
    native = tf.saved_model.load(tmp_path / "native")
    served = compare.masked(stock, VALID if skip_padding else None)
    compare.assert_close(native.serve(TOKENS), served)
    code = """
        import json, sys, keras, numpy as np, tensorflow as tf
        folder, tokens = sys.argv[1], np.int32(json.loads(sys.argv[2]))
        portable = tf.saved_model.load(f"{folder}/portable")
        models = keras.saving.load_model(f"{folder}/model.keras"), portable.serve
        assert "tf_where" not in sys.modules
        print(json.dumps([each(tokens).numpy().tolist() for each in models]))
    """
    found = json.loads(processes.run_code(code, tmp_path, TOKENS.tolist(), package=None))
    compare.assert_close(list(map(np.array, found)), [stock, served])


def test_under_a_strategy():
    code = """
        import numpy as np, tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        import keras, tf_where as tw
        from tests.keras import compare, test_fuse as t

        def losses(options, dropout=0.0):
            with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
                model = compare.randomized(t.on_tokens(t.KINDS["multi_head"](dropout=dropout)))
                model.compile(keras.optimizers.SGD(0.1), "mse")
                assert options is None or tw.keras.fuse(model, **options).fused
            run = model.fit(t.TOKENS[:4], t.X[:4], epochs=3, shuffle=False, verbose=0)
            return run.history["loss"]

        for options in {}, {"skip_padding": True}:
            np.testing.assert_allclose(losses(options), losses(None), 1e-4)
        print(np.isfinite(losses({}, 0.1)).all())
    """
    assert processes.run_code(code, CUDA_VISIBLE_DEVICES="").strip() == "True"


def test_a_report_that_is_read_later_is_on_the_model_as_it_was_fused():
    calls, x = [], keras.Input([None, 8])
    counted = keras.layers.Lambda(lambda v: calls.append(1) or v, (None, 8))
    model = keras.Model(x, counted(keras.layers.Dense(8, name="d")(x)))
    tw.keras.fuse(model)
    report = tw.keras.fuse(model)
    assert not calls
    with tw.portable():
        tw.keras.unfuse(model)
    assert report.fused == ["d"]
    assert len(calls) == 1
    assert pickle.loads(pickle.dumps(tw.keras.fuse(model))) == report


def test_another_backend_is_reported_and_left_alone(monkeypatch):
    model = on_tokens(KINDS["multi_head"]())
    with monkeypatch.context() as patch:
        patch.setattr(keras.backend, "backend", lambda: "jax")
        with pytest.warns(RuntimeWarning, match="changed nothing"):
            report = tw.keras.fuse(model)
    assert (report.fused, list(report.skipped)) == ([], ["attention"])
    assert not is_fused(model)


def as_part_of_keras(function):
    return types.FunctionType(function.__code__, {"__name__": "keras.changed"}, None, (None,))


@pytest.mark.parametrize("change", ["values", "name"])
def test_a_kind_of_layer_that_keras_has_changed_is_left_out_alone(monkeypatch, change):
    attention, kind = KINDS["multi_head"](), layers.MultiHeadAttention
    model = on_tokens(lambda *x: layers.Dense(2, name="dense")(attention(*x)))
    with monkeypatch.context() as patch:
        patch.setattr(_self_check, "_of_class", _self_check._of_class.__wrapped__)
        if change == "values":
            patch.setattr(kind, "_masked_softmax", as_part_of_keras(lambda _, scores, mask: scores))
        else:
            patch.delattr(kind, "_compute_attention_mask")
        with pytest.warns(RuntimeWarning, match="a trial of MultiHeadAttention"):
            report = tw.keras.fuse(model)
    assert (report.fused, list(report.skipped)) == (["dense"], ["attention"])
    assert not is_fused(model)


def test_a_keras_whose_steps_are_not_recognised_keeps_its_padding(monkeypatch):
    model = compare.randomized(on_tokens(KINDS["multi_head"]()))
    wanted = model(TOKENS)
    monkeypatch.setattr(_self_check, "of_steps", _self_check.of_steps.__wrapped__)
    monkeypatch.setattr(traced, "_TRAINER", "moved")
    with pytest.warns(RuntimeWarning, match="a trial of a training step gave other values"):
        report = tw.keras.fuse(model, skip_padding=True)
    assert (report.fused, report.packed) == (["attention"], [])
    compare.assert_close(model.predict(TOKENS, verbose=0), wanted)


def test_what_is_no_model_is_refused():
    with pytest.raises(TypeError, match="Pass a Keras 3 model"):
        tw.keras.fuse(tf.Module())


def test_the_package_itself_needs_no_keras():
    code = """
        import sys
        sys.modules["keras"] = None
        import tf_where as tw
        print(int(tw.reduce_sum([1, 2], where=[0, 1])), "tf_where.keras" in sys.modules)
    """
    assert processes.run_code(code, is_fresh=True).split() == ["2", "False"]
