"""After `fuse`, a head under a sparse cross-entropy builds no logits, and trains as before."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import tf_where as tw
from tests import processes
from tests.keras import compare, jobs
from tests.keras.compare import TOKENS, VALID

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("error:tf_where")]

CLASSES = 11
LABELS = np.random.default_rng(1).integers(0, 3, VALID.shape)
WEIGHTS = np.float32(VALID * LABELS)
Sparse = keras.losses.SparseCategoricalCrossentropy


def dense(x, _):
    return layers.Dense(CLASSES, name="head")(x)


def language_model(head=dense, mask_zero=False, **options):
    tokens = keras.Input([None], dtype="int32")
    table = layers.ReversibleEmbedding(CLASSES, 8, mask_zero=mask_zero, **options)
    x = table(tokens)
    x = layers.MultiHeadAttention(2, 4)(x, x, attention_mask=(tokens > 0)[:, None])
    return compare.randomized(keras.Model(tokens, head(x, table)))


def step_of(model, data):
    """The trace of a training step on batches of any size."""
    specs = tuple(tf.TensorSpec([None, None, 1][: each.ndim], each.dtype) for each in data)

    def step(data):
        return model.train_step(data), [each.value.read_value() for each in model.weights]

    return tf.function(step, autograph=False).get_concrete_function(specs)


def effects_of(graph):
    return [x for op in graph.get_operations() if op.op_def.is_stateful for x in op.inputs]


def builds_logits(model, data):
    graph = step_of(model, data).graph
    # A stock loss checks the shape of its logits, which needs no values.
    tensors = [x for op in compare.live_ops(graph.outputs + effects_of(graph)) for x in op.outputs]
    return any((x.shape.rank or 0) > 2 and x.shape[-1] == CLASSES for x in tensors)


def check(model, data, needs_logits=False, skips=(False, True), tolerance=1e-4, **options):
    options = {"loss": Sparse(True), "weighted_metrics": ["accuracy"]} | options

    def job():
        found = jobs.trained(model, data, 4, **options)
        return found, model.test_on_batch(*data)

    wanted = job()
    assert builds_logits(model, data)
    for skip_padding in skips:
        tw.keras.fuse(model, skip_padding=skip_padding)
        compare.assert_close(job(), wanted, tolerance)
        assert builds_logits(model, data) == needs_logits


class Biased(layers.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.bias = self.add_weight((CLASSES, 8)), self.add_weight((CLASSES,))

    def call(self, x):
        return ops.matmul(x, ops.transpose(self.table)) + self.bias


@pytest.mark.parametrize("jit", [False, True])
def test_a_tied_table_with_a_soft_cap(jit):
    model = language_model(lambda x, table: table(x, reverse=True), logit_soft_cap=1.5)
    check(model, (TOKENS, LABELS, WEIGHTS), jit_compile=jit)


def test_a_product_by_hand_and_a_mean_by_the_weights():
    loss = Sparse(True, reduction="mean_with_sample_weight")
    check(language_model(lambda x, _: Biased()(x)), (TOKENS, LABELS, WEIGHTS), loss=loss)


def test_a_softmax_head_under_a_keras_mask():
    model = language_model(lambda x, _: layers.Dense(CLASSES, "softmax")(x), mask_zero=True)
    check(model, (TOKENS, LABELS[..., None]), loss=Sparse(reduction="sum"))


def test_an_ignored_class_and_an_accuracy_of_all_tokens():
    data, loss = (TOKENS, np.where(WEIGHTS > 0, LABELS, -100)), Sparse(True, ignore_class=-100)
    check(language_model(), data, skips=[False], loss=loss, metrics=["accuracy"])


def test_one_label_for_each_sequence():
    model = language_model(lambda x, _: dense(x[:, -1], _))
    data = TOKENS, LABELS[:, 0]
    wanted = jobs.trained(model, data, 3, loss=Sparse(True), metrics=["accuracy"])
    tw.keras.fuse(model)
    compare.assert_close(
        jobs.trained(model, data, 3, loss=Sparse(True), metrics=["accuracy"]), wanted
    )
    types = {op.type for op in compare.live_ops(step_of(model, data).outputs)}
    assert "SparseSoftmaxCrossEntropyWithLogits" not in types


def test_lora_and_accumulated_gradients():
    model = language_model()
    model.get_layer("head").enable_lora(2)
    optimizer = {"class_name": "SGD", "config": {"gradient_accumulation_steps": 2}}
    check(compare.randomized(model), (TOKENS, LABELS, WEIGHTS), skips=[True], optimizer=optimizer)


@pytest.mark.parametrize("policy", ["mixed_float16"], indirect=True)
def test_mixed_precision(policy):
    check(language_model(), (TOKENS, LABELS, WEIGHTS), skips=[True], tolerance=5e-3)


@pytest.mark.parametrize("skip_padding", [False, True])
@pytest.mark.parametrize(
    ("mask_zero", "options"),
    [(False, {}), (True, {"reduction": "mean_with_sample_weight"}), (False, {"ignore_class": 0})],
)
def test_a_step_multiplies_by_the_head_three_times_and_not_four(mask_zero, options, skip_padding):
    model, data = language_model(mask_zero=mask_zero), (TOKENS, LABELS, WEIGHTS)
    model.compile("sgd", Sparse(True, **options), jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    tw.keras.fuse(model, skip_padding=skip_padding)
    graph = tf.function(model.train_step, autograph=False).get_concrete_function(data).graph
    types = [op.type for op in compare.live_ops(graph.outputs + effects_of(graph))]
    assert [each for each in types if "CrossEntropy" in each] == ["TfWhere>LinearCrossEntropyGrad"]


def test_two_replicas():
    assert "weights match" in processes.run("-m", "tests.keras.distributed")


def test_a_loss_or_a_metric_that_needs_the_logits_gets_them():
    def with_a_penalty(labels, logits):
        return ops.sparse_categorical_crossentropy(labels, logits, True) + ops.max(logits, -1)

    data, top = (TOKENS, LABELS, WEIGHTS), "sparse_top_k_categorical_accuracy"
    check(language_model(), data, True, [False], loss=with_a_penalty)
    check(language_model(), data, True, [False], weighted_metrics=["accuracy", top])


def test_the_report_says_what_such_a_metric_costs():
    model = keras.Sequential([keras.Input([None, 2]), layers.Dense(5000)])
    model.compile(loss=Sparse(True), metrics=["accuracy"])
    assert "no logits." in (text := str(tw.keras.fuse(model)))
    assert "still needs" not in text
    model.compile(loss=Sparse(True), metrics=[keras.metrics.SparseTopKCategoricalAccuracy()])
    assert "SparseTopKCategoricalAccuracy still needs the logits" in str(tw.keras.fuse(model))


@pytest.mark.parametrize("skip_padding", [False, True])
def test_a_step_multiplies_only_the_scored_tokens_and_only_once(skip_padding):
    model = language_model()
    model.get_layer("head").trainable = False
    model.compile("sgd", Sparse(True))
    tw.keras.fuse(model, skip_padding=skip_padding)

    @tf.function(
        input_signature=[tf.TensorSpec([None, None], each) for each in (tf.int32, tf.float32)]
    )
    def own_step(tokens, weights):
        with tf.GradientTape() as tape:
            loss = model.compute_loss(tokens, tokens, model(tokens), weights)
        gradients = tape.gradient(loss, model.trainable_weights)
        ops = compare.live_ops([loss, *map(tf.convert_to_tensor, gradients)])
        (op,) = (op for op in ops if "CrossEntropy" in op.type)
        assert op.type == "TfWhere>LinearCrossEntropyGrad"
        # The kernel leaves out an output that nothing reads.
        assert not any(each in ops for each in op.outputs[1].consumers())
        return loss, op.inputs[1], tf.linalg.global_norm(gradients)

    np.testing.assert_array_equal(own_step(TOKENS, WEIGHTS)[1], WEIGHTS > 0)
    assert not any(np.any(each) for each in own_step(TOKENS, 0 * WEIGHTS))
