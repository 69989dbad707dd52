"""Random ways of using a model, fused against stock.

A use takes a model and a mode, and returns all that a program could see. It masks an output only
where `skip_padding` may fill it. `python -m tests.keras.uses FIRST COUNT` runs a range of seeds.
"""

import sys
import types
import warnings

import keras
import numpy as np
import tensorflow as tf
from keras import layers, losses

import tf_where as tw
from tests.keras import compare
from tests.keras.compare import TOKENS, VALID

CLASSES = 5
X, Y = tf.constant(TOKENS), tf.constant(np.random.default_rng(1).integers(0, CLASSES, VALID.shape))
W = tf.constant(np.float32(VALID))
MODES = {
    "eager": lambda function: function,
    "graph": lambda function: tf.function(function, autograph=False),
    "xla": lambda function: tf.function(function, autograph=False, jit_compile=True),
}
HEADS = {"logits": None, "softmax": "softmax", "tf.nn.softmax": tf.nn.softmax}


class Tagger(keras.Model):
    """It keeps its tensors in `seen`, as a hook would."""

    def __init__(self, head):
        super().__init__()
        self.table, self.norm = layers.Embedding(9, 8), layers.LayerNormalization()
        self.attention = layers.MultiHeadAttention(2, 4)
        self.hidden, self.head = layers.Dense(8, "gelu"), layers.Dense(CLASSES, head)
        self.seen, self.gives_features = types.SimpleNamespace(), False

    def call(self, tokens):
        x = self.seen.embedded = self.table(tokens)
        x = self.norm(x + self.attention(x, x, attention_mask=(tokens > 0)[:, None]))
        features = self.seen.features = self.hidden(x)
        result = self.seen.result = self.head(features)
        return (features, result) if self.gives_features else result


def made(head):
    model = Tagger(HEADS[head])
    model(X)
    loss = losses.SparseCategoricalCrossentropy(from_logits=head == "logits")
    model.compile(keras.optimizers.SGD(0.1), loss, jit_compile=False)
    return compare.randomized(model)


def gradients(tape, target, sources):
    found = tape.gradient(target, sources)
    return tf.nest.map_structure(lambda g: g if g is None else tf.convert_to_tensor(g), found)


def scored(score, by=lambda model, seen: []):
    """A step of one's own. `score` gives the loss, and may leave tensors for `by` in `seen`."""

    def use(model, mode):
        def step(x, y, w):
            seen = types.SimpleNamespace(x=x, y=y, w=w)
            with tf.GradientTape() as tape:
                tape.watch(w)
                seen.result = model(x)
                loss = score(model, seen)
            return loss, gradients(tape, loss, [model.trainable_weights, by(model, seen)])

        return MODES[mode](step)(X, Y, W)

    return use


def weighted(model, seen):
    return model.compute_loss(seen.x, seen.y, seen.result, seen.w)


def unweighted(model, seen):
    return model.compute_loss(seen.x, seen.y, seen.result)


def shifted(model, seen):
    return model.compute_loss(seen.x, seen.y[:, 1:], seen.result[:, :-1], seen.w[:, 1:])


def twice(model, seen):
    return model.compute_loss(seen.x, seen.y, seen.result * model(seen.x[::-1]), seen.w)


def repeated(model, seen):
    y, result = (tf.concat([each, each], 0) for each in (seen.y, seen.result))
    return weighted(model, seen) + model.compute_loss(seen.x, y, result)


def chained(model, seen):
    again = model(tf.argmax(seen.result, -1, tf.int32))
    return model.compute_loss(seen.x, seen.y, again, seen.w)


def by_hand(model, seen):
    return model.loss(seen.y, seen.result, seen.w)


def in_a_branch(model, seen):
    return tf.cond(seen.x[0, 0] > 0, lambda: unweighted(model, seen), lambda: 0.0)


def in_a_function(model, seen):
    return tf.function(lambda result: model.compute_loss(X, Y, result))(seen.result)


def of_a_traced_call(model, seen):
    forward = tf.function(lambda x: model(x))
    with tf.init_scope():
        forward.get_concrete_function(X)
    return model.compute_loss(seen.x, seen.y, forward(seen.x))


def of_a_recomputed_call(model, seen):
    forward = tf.recompute_grad(lambda scale: model(seen.x) * scale)
    return model.compute_loss(seen.x, seen.y, forward(tf.constant(1.0)))


def with_a_penalty(model, seen):
    with tf.GradientTape() as inner:
        total = tf.reduce_sum(tf.sin(model(seen.x)))
    penalty = inner.gradient(total, model.hidden.bias)[:CLASSES]
    return model.compute_loss(seen.x, seen.y, seen.result * tf.sigmoid(penalty), seen.w)


def one_output_by_another(model, mode):
    model.gives_features = True

    def step(x):
        with tf.GradientTape() as tape:
            features, result = model(x)
            target = tf.reduce_sum(result[..., 1] * W)
        return gradients(tape, target, [features, model.trainable_weights])

    return MODES[mode](step)(X)


def by_the_edges(model, mode):
    def step(x, y, w):
        result = model(x)
        loss = model.compute_loss(x, y, result, w)
        return tf.gradients(loss, [result, w, model.seen.features, model.head.bias.value])

    return MODES["graph" if mode == "eager" else mode](step)(X, Y, W)


def weights_first(model, mode):
    def step(x, y, w):
        with tf.GradientTape(persistent=True) as tape:
            loss = model.compute_loss(x, y, model(x), w)
        return [gradients(tape, loss, by) for by in (model.trainable_weights, model.seen.embedded)]

    return MODES[mode](step)(X, Y, W)


def with_the_tape_outside(model, mode):
    forward = MODES[mode](lambda x: model(x))
    loss_of = MODES[mode](lambda x, w: model.compute_loss(x, Y, model(x), w))
    forward(X), loss_of(X, W)
    with tf.GradientTape() as tape:
        tape.watch(W)
        loss = model.compute_loss(X, Y, forward(X)) + loss_of(X, W)
    return loss, gradients(tape, loss, [model.trainable_weights, W])


def with_a_jacobian(model, seen):
    with tf.GradientTape() as inner:
        totals = tf.reduce_sum(tf.sin(model(seen.x)), [0, 1])
    jacobian = tf.stop_gradient(inner.jacobian(totals, model.head.bias.value))
    return model.compute_loss(seen.x, seen.y, seen.result * tf.sigmoid(jacobian[0]), seen.w)


def in_forward_mode(model, mode):
    def step(x, y, w):
        with tf.autodiff.ForwardAccumulator(w, tf.ones_like(w)) as accumulator:
            loss = model.compute_loss(x, y, model(x), w)
        return accumulator.jvp(loss)

    return MODES[mode](step)(X, Y, W)


def fitted(step):
    """`fit` and `evaluate` with `step(model, x, y, w)`, which gives the loss and further logs."""

    def use(model, mode):
        accuracy = keras.metrics.SparseCategoricalAccuracy()

        def train_step(data, trains=True):
            with tf.GradientTape() as tape:
                loss, result = step(model, *data)
            if trains:
                weights = model.trainable_weights
                model.optimizer.apply(tape.gradient(loss, weights), weights)
            if result is not None:
                accuracy.update_state(data[1], result)
            return {"total": loss, "accuracy": accuracy.result()}

        vars(model).update(train_step=train_step, test_step=lambda data: train_step(data, False))
        model.run_eagerly, model.jit_compile = mode == "eager", mode == "xla"
        history = model.fit(X, Y, sample_weight=W, epochs=2, shuffle=False, verbose=0).history
        return history, model.test_on_batch(X, Y, W, return_dict=True), model.get_weights()

    return use


def with_a_metric(model, x, y, w):
    return model.compute_loss(x, y, result := model(x), w), result


def inside_another_model(model, mode):
    outer = keras.Sequential([keras.Input([None], dtype="int32"), model, layers.Flatten()])
    outer.compile("sgd", "mse", run_eagerly=mode == "eager", jit_compile=mode == "xla")
    return outer.train_on_batch(X, np.ones((5, 6 * CLASSES))), outer.get_weights()


def changed(change):
    """The model is called before and after `change(model)`."""

    def use(model, mode):
        before = compare.masked(MODES[mode](lambda x: model(x))(X), VALID)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            change(model)
        return before, scored(weighted)(model, mode)

    return use


def hook(layer, name, change):
    method = getattr(layer, name)
    vars(layer)[name] = lambda *args, **kwargs: change(method(*args, **kwargs))


def another_softmax(model):
    vars(model.attention)["_softmax"] = layers.Softmax(axis=2)
    model.attention._dropout = 0.5  # Only then does Keras use that layer.


def a_hook_on_the_scores(model):
    model.attention._dropout = 0.5
    vars(model.attention._softmax)["call"] = lambda inputs, mask=None: tf.sigmoid(inputs)


USES = {
    "a weighted loss": scored(weighted),
    "a loss with no weights": scored(unweighted),
    "shifted outputs": scored(shifted),
    "a second call": scored(twice),
    "repeated outputs": scored(repeated),
    "a call on the outputs": scored(chained),
    "a loss by hand": scored(by_hand),
    "a loss in a branch": scored(in_a_branch),
    "a loss in a function": scored(in_a_function),
    "a call in a function": scored(of_a_traced_call),
    "a recomputed call": scored(of_a_recomputed_call),
    "a gradient in the loss": scored(with_a_penalty),
    "a Jacobian in the loss": scored(with_a_jacobian),
    "by the outputs": scored(weighted, lambda model, seen: seen.result),
    "by the sample weights": scored(weighted, lambda model, seen: seen.w),
    "by the features": scored(weighted, lambda model, seen: model.seen.features),
    "by the embeddings": scored(by_hand, lambda model, seen: model.seen.embedded),
    "by the kept outputs": scored(
        lambda model, seen: tf.reduce_sum(seen.result[..., 0] * seen.w),
        lambda model, seen: model.seen.result,
    ),
    "one output by another": one_output_by_another,
    "tf.gradients": by_the_edges,
    "two gradients of one tape": weights_first,
    "the tape outside": with_the_tape_outside,
    "forward mode": in_forward_mode,
    "fit with a metric by hand": fitted(with_a_metric),
    "fit with a loss by hand": fitted(lambda model, x, y, w: (tf.reduce_mean(model(x) ** 2), None)),
    "fit of the outputs themselves": fitted(lambda model, x, y, w: (model(x)[:, :, 0], None)),
    "fit of a model around it": inside_another_model,
    "new weights": changed(lambda model: model.set_weights([-w for w in model.get_weights()])),
    "a new activation": changed(lambda model: setattr(model.hidden, "activation", tf.cumsum)),
    "a new epsilon": changed(lambda model: setattr(model.norm, "epsilon", 3.0)),
    "another kind of norm": changed(lambda model: setattr(model.norm, "rms_scaling", True)),
    "a frozen layer": changed(lambda model: setattr(model.attention, "trainable", False)),
    "LoRA": changed(lambda model: (model.hidden.enable_lora(2), compare.randomized(model))),
    "int8": changed(lambda model: model.hidden.quantize("int8")),
    "a hook on a layer": changed(lambda model: hook(model.hidden, "call", lambda x: x[:, ::-1])),
    "a hook on the mask": changed(
        lambda model: hook(model.attention, "_compute_attention_mask", tf.logical_not)
    ),
    "a hook on the scores": changed(a_hook_on_the_scores),
    "another softmax": changed(another_softmax),
}


def check(name, mode, head, skip_padding):
    stock, fused = made(head), made(head)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tf_where")
        warnings.filterwarnings("ignore", "tf_where: the padding of")
        tw.keras.fuse(fused, skip_padding=skip_padding)
        found, wanted = (tf.nest.flatten(USES[name](each, mode)) for each in (fused, stock))
    assert [each is None for each in found] == [each is None for each in wanted]
    compare.assert_close(*([x for x in each if x is not None] for each in (found, wanted)), 5e-4)


def case(seed):
    rng = np.random.default_rng(seed)
    name, mode, head = (str(rng.choice(list(each))) for each in (USES, MODES, HEADS))
    return name, mode, head, bool(rng.random() < 0.7)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(seed, *case(seed), flush=True)
        check(*case(seed))
