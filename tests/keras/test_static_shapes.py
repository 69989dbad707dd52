"""Under XLA and on stock ops, as on a GPU, a fused model packs its batch into fewer rows."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_where as tw
from tests import processes
from tests.keras import bins, compare, jobs
from tests.keras.bins import TOKENS, VALID
from tests.keras.test_heads import effects_of
from tests.keras.test_skip_padding import block, encoder
from tests.modes import op_types
from tf_where._core import _backend
from tf_where._padding import sizing

pytestmark = pytest.mark.filterwarnings("error:tf_where")

LABELS = np.random.default_rng(1).integers(0, 3, VALID.shape)
LOSS = {"loss": keras.losses.SparseCategoricalCrossentropy(True), "weighted_metrics": ["accuracy"]}
_PRODUCTS = "BatchMatMulV2", "Einsum", "MatMul"


def tagger(classes=3, **options):
    tokens = keras.Input([None], dtype="int32")
    mask = keras.ops.not_equal(tokens, 0)[:, None]
    x = block(layers.Embedding(9, 8)(tokens), "a", attention_mask=mask, **options)
    return compare.randomized(keras.Model(tokens, layers.Dense(classes)(x)))


def compiled(model, **options):
    return tf.function(lambda x: model(x, **options), jit_compile=True, autograph=False)


def random_batches(count, batch, length):
    rng = np.random.default_rng(0)
    valid = np.arange(length) < rng.integers(1, 2 * length // 3, (count * batch - 3, 1))
    tokens = (rng.integers(1, 9, valid.shape) * valid).astype(np.int32)
    return tokens, tokens % 3, np.float32(valid)


@pytest.mark.parametrize(("dropout", "causal"), [(0.0, True), (0.5, False)])
def test_a_tagger_trains_and_predicts_as_the_stock_one(dropout, causal):
    model = tagger(dropout=dropout, use_causal_mask=causal)
    assert bins.check_job(model, TOKENS, LABELS, VALID, VALID, **LOSS) <= 5


def test_a_classifier_reads_its_first_token_even_in_an_empty_row():
    model = encoder(head=lambda x: layers.Dense(3)(x[:, 0]), length=6)
    assert bins.check_job(model, TOKENS, LABELS[:, 0], **LOSS) <= 6


def test_masked_pooling_with_the_masks_of_keras():
    model = encoder("keras", layers.GlobalAveragePooling1D(), first=True)
    rows = VALID.any(1)
    assert bins.check_job(model, TOKENS[rows], LABELS[rows, 0], **LOSS) <= 5


def test_a_decoder_meets_the_keys_of_its_own_source():
    source, target = keras.Input([None], dtype="int32"), keras.Input([None], dtype="int32")
    table, masks = layers.Embedding(9, 8), [(each > 0)[:, None] for each in (source, target)]
    memory = block(table(source), "a", attention_mask=masks[0])
    x = block(table(target), "b", attention_mask=masks[1], use_causal_mask=True)
    x += layers.GroupQueryAttention(4, 4, 2)(x, memory, attention_mask=masks[0])
    model = keras.Model((source, target), layers.Dense(3)(x))
    inputs = np.pad(TOKENS[::-1], [[0, 0], [0, 3]]), TOKENS
    assert bins.check_job(model, inputs, LABELS, VALID, VALID, **LOSS) <= 7


def test_a_mask_of_pairs_follows_its_tokens():
    tokens = keras.Input([6], dtype="int32")
    pairs = keras.ops.less_equal(tokens[:, None], tokens[:, :, None])
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    model = keras.Model(tokens, block(x, "a", first=True, attention_mask=pairs))
    assert bins.check_job(model, TOKENS, LABELS, VALID, VALID, **LOSS) <= 5


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"], indirect=True)
def test_mixed_precision(policy):
    assert bins.check_job(tagger(), TOKENS, LABELS, VALID, VALID, 0.06, loss=LOSS["loss"]) <= 5


def test_a_metric_that_normalizes_its_labels_does_not_stop_the_packing():
    labels, options = (
        np.eye(3, dtype=np.float32)[LABELS],
        {"weighted_metrics": ["cosine_similarity"]},
    )
    assert bins.check_job(tagger(), TOKENS, labels, VALID, VALID, loss="mse", **options) <= 5


def test_a_loss_that_reads_the_padding_gets_every_row():
    with pytest.warns(RuntimeWarning, match="is read by its"):
        assert bins.check_job(tagger(), TOKENS, LABELS, None, VALID, **LOSS) == len(TOKENS)


def test_no_product_is_left_on_the_whole_batch():
    model = tagger(dropout=0.5)
    with tw.portable():
        tw.keras.fuse(model, skip_padding=True)
        graph = compiled(model, training=True).get_concrete_function(TOKENS).graph
    live = compare.live_ops(graph.outputs)
    assert [op.outputs[0].shape[0] for op in live if op.type in _PRODUCTS] == [None] * 9
    assert not [op for op in live if "Random" in op.type]


@pytest.mark.parametrize("steps", [1, 3])
def test_an_epoch_compiles_few_sizes_and_is_traced_as_stocks(steps):
    model, (tokens, *rest), traces = tagger(), random_batches(12, 16, 24), []
    before, stock_step = model.get_weights(), model.train_step
    model.train_step = lambda data: traces.append(1) or stock_step(data)

    def job(is_compiled):
        traces.clear()
        model.set_weights(before)
        model.compile("sgd", **LOSS, jit_compile=is_compiled, steps_per_execution=steps)
        options = {"batch_size": 16, "verbose": 0, "sample_weight": rest[1]}
        found = model.fit(tokens, rest[0], shuffle=False, **options).history
        return found, model.get_weights(), len(traces)

    wanted = job(False)
    with tw.portable(), bins.sizes() as seen:
        tw.keras.fuse(model, skip_padding=True)
        compare.assert_close(job(True), wanted, 1e-3)
    assert len(seen) == 12
    assert len(set(seen)) <= 4
    assert np.mean([rows for _, rows in seen]) < 8


def test_xla_compiles_for_a_number_of_rows_and_not_for_their_contents(tmp_path):
    code = """
        import tf_where as tw
        from tests.keras.test_static_shapes import TOKENS, compiled, tagger
        with tw.portable():
            tw.keras.fuse(model := tagger(), skip_padding=True)
            run = compiled(model)
            for tokens in TOKENS, TOKENS[::-1], TOKENS + 1 > 0, TOKENS[:, ::-1]:
                run(tokens.astype("int32"))
    """
    processes.run_code(code, is_fresh=True, XLA_FLAGS=f"--xla_dump_to={tmp_path}")
    assert len(list(tmp_path.glob("*lambda*before_optimizations.txt"))) == 2


@pytest.mark.cpu
def test_a_strategy_with_one_replica_compiles_and_packs():
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        assert bins.check_job(tagger(), TOKENS, LABELS, VALID, VALID, **LOSS) <= 5


def test_a_nan_stays_in_its_sequence():
    x, mask = keras.Input([6, 8]), keras.Input([6], dtype="bool")
    model = compare.randomized(keras.Model((x, mask), block(x, "a", attention_mask=mask[:, None])))
    values = np.random.default_rng(0).normal(size=(*VALID.shape, 8)).astype(np.float32)
    values[5, 0, 0], values[0, 1, 2] = np.nan, np.inf
    wanted = compare.masked(model((values, VALID)), VALID)
    with tw.portable():
        tw.keras.fuse(model, skip_padding=True)
        found = compiled(model)((values, VALID))
    assert np.isnan(wanted).any((1, 2)).sum() == 2
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_gap_between_sequences_puts_no_nan_into_a_gradient():
    model = encoder(head=lambda x: keras.ops.log(keras.ops.sqrt(x * x + 1) / keras.ops.abs(x)))
    wanted = compare.observe(compare.randomized(model), TOKENS, VALID)[1]
    with tw.portable():
        tw.keras.fuse(model, skip_padding=True)
        compare.assert_close(compare.observe(model, TOKENS, VALID, jit=True)[1], wanted, 5e-3)


def test_a_compiled_function_of_ones_own_is_right_wherever_it_is_called(tmp_path):
    model = tagger()
    wanted, gradients = compare.observe(model, TOKENS, VALID)
    wanted, module = compare.masked(wanted, VALID), tf.Module()
    with tw.portable(), bins.sizes() as seen:
        tw.keras.fuse(model, skip_padding=True)
        module.run, module.weights = compiled(model), [each.value for each in model.weights]
        compare.assert_close(module.run(TOKENS), wanted, 1e-3)
        assert seen in ([(9, 4)], [(9, 5)])
        assert module.run(TOKENS[:0]).shape == (0, 6, 3)
        outer = tf.function(lambda x: module.run(x), autograph=False)
        compare.assert_close(compare.masked(outer(TOKENS), VALID), wanted, 1e-3)
        assert "PyFuncStateless" not in op_types(outer.get_concrete_function(TOKENS).graph)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(compare.masked(module.run(TOKENS), VALID)))
        found = map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_weights))
        compare.assert_close(list(found), gradients, 1e-3)
        tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    compare.assert_close(compare.masked(loaded.run(TOKENS), VALID), wanted, 1e-3)


def test_a_mask_that_is_drawn_inside_the_step_is_computed_whole_with_a_warning():
    model = tagger()

    @tf.function(jit_compile=True, autograph=False)
    def step(tokens):
        tokens *= tf.random.uniform(tf.shape(tokens), 0, 2, tf.int32)
        return tokens, model(tokens)

    tw.keras.fuse(model, skip_padding=True)
    with tw.portable(), pytest.warns(RuntimeWarning, match="RandomUniformInt, which cannot"):
        tokens, found = step(TOKENS)
    compare.assert_close(found, compare.masked(model(tokens), tokens.numpy() > 0), 1e-3)


@pytest.mark.cpu
def test_a_batch_whose_size_depends_on_the_data_is_not_packed():
    model, rows = tagger(), VALID[:, 0]
    wanted = compare.masked(model(TOKENS[rows]), VALID[rows])
    with tw.portable(), bins.sizes() as seen:
        tw.keras.fuse(model, skip_padding=True)
        run = tf.function(lambda x: model(x[x[:, 0] > 0]), jit_compile=True, autograph=False)
        compare.assert_close(run(TOKENS), wanted, 1e-3)
    assert not seen


def test_off_a_cpu_a_step_that_is_not_compiled_packs_its_rows_too(monkeypatch):
    model, data = tagger(use_causal_mask=True), (TOKENS, LABELS, np.float32(VALID))
    wanted = jobs.trained(model, data, 2, **LOSS)
    monkeypatch.setattr(_backend, "runs_on_a_cpu", lambda: False)
    with tw.portable(), bins.sizes() as seen:
        tw.keras.fuse(model, skip_padding=True)
        compare.assert_close(jobs.trained(model, data, 2, **LOSS), wanted, 1e-3)
    assert {rows for _, rows in seen} <= {4, 5}
    assert len(seen) == 2


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_report_is_for_the_mode_in_use(is_compiled):
    model = tagger()
    model.compile(jit_compile=is_compiled)
    with tw.portable():
        report = tw.keras.fuse(model, skip_padding=True)
    is_binned = is_compiled or bool(tf.config.get_visible_devices("GPU"))
    assert not report.fused
    assert "a_dense" in report.packed
    assert ("a" in report.packed) == ("into fewer rows" in str(report)) == is_binned
    assert list(report.skipped) == ([] if is_binned else ["a"])


def test_the_report_names_an_attention_whose_keys_have_no_padding():
    tokens, image = keras.Input([None], dtype="int32"), keras.Input([4, 8])
    x = block(layers.Embedding(9, 8)(tokens), "a", attention_mask=(tokens > 0)[:, None])
    model = keras.Model((tokens, image), layers.MultiHeadAttention(2, 4, name="b")(x, image))
    model.compile(jit_compile=True)
    with tw.portable():
        report = tw.keras.fuse(model, skip_padding=True)
    assert "a" in report.packed
    assert list(report.skipped) == ["b"]


@pytest.mark.parametrize("skips", [False, True])
def test_a_wide_head_builds_no_logits_for_the_batch(skips):
    model, data = tagger(1000), (TOKENS, LABELS, np.float32(VALID * LABELS))
    wanted = jobs.trained(model, data, 2, **LOSS)
    with tw.portable(), bins.sizes() as seen:
        tw.keras.fuse(model, skip_padding=skips)
        compare.assert_close(jobs.trained(model, data, 2, jit_compile=True, **LOSS), wanted, 1e-3)
        step = tf.function(lambda *data: model.test_step(data), jit_compile=True, autograph=False)
        live = compare.live_ops(effects_of(step.get_concrete_function(*data).graph))
    assert bool(seen) == skips
    assert not [x for op in live for x in op.outputs if x.shape[1:] == [6, 1000]]


@pytest.mark.parametrize("sides", [1, 2, 3])
def test_no_row_overflows_whatever_the_batches_are(sides):
    rng, sizer, seen = np.random.default_rng(sides), sizing.Sizer(), set()
    lengths = rng.integers(1, 40, (sides, 1))
    for share in rng.random(200):
        counts = rng.binomial(lengths, share * rng.random(24))
        (found,) = sizer(np.hstack([counts, lengths]).astype(np.int32))
        seen.add(size := len(found) - 24)
        loads = [np.bincount(found[:24], each, size) for each in counts]
        assert np.shape(loads) == (sides, size)
        assert (loads <= lengths).all()
    assert 1 < len(seen) <= 3
