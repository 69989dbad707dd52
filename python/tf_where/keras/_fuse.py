"""`fuse` and `unfuse`."""

import warnings
from typing import Any

import keras

from tf_where._core import _tf_private
from tf_where._padding import modes
from tf_where.keras import _patches, _self_check, _table
from tf_where.keras._report import report as _report
from tf_where.keras._report import survey as _survey
from tf_where.keras._report.late import LateReport
from tf_where.keras._report.report import Report
from tf_where.keras._steps import model as _model
from tf_where.keras._steps import traced

# Where Keras and keras-hub keep a model's traces.
_TRACES = "train_function", "test_function", "predict_function", "generate_function"
_OWN_STEP = (
    "In predict and in your own tf.function, outputs at padded positions may change. fit, evaluate "
    "and compute_loss get stock's values. An eager call computes every token."
)
_NOT_BUILT = "it is not built, so layers that it makes later are not fused. Pass sample="
_NO_LONGER = "no longer skips its padding. Pass skip_padding=True for that."


def _paths(function: str, model: object) -> dict[keras.Layer, str]:
    if not isinstance(model, keras.Layer):
        raise TypeError(f"{function}: model is {model!r:.60}. Pass a Keras 3 model or layer.")
    paths: dict[keras.Layer, str] = {}
    for path, layer in _patches.walk(model):
        paths.setdefault(layer, path)
    return paths


def _try_survey(model: keras.Layer, sample: Any) -> tuple[_survey.Survey | None, str | None]:
    """The survey, or why there is none."""
    if (inputs := _survey.inputs_of(model, sample)) is None:
        return None, "it does not say what it takes. Pass one batch as sample="
    try:
        mode = modes.of_step(bool(getattr(model, "jit_compile", False)))
        return _survey.Survey(model, inputs, mode), None
    except Exception as error:
        return None, f"a trial trace raised {error!r:.200}"


def fuse(model: keras.Layer, *, skip_padding: bool = False, sample: Any = None) -> Report:
    """Makes a model's attention, dense layers, norms and dropout run on the kernels, in place.

    In `fit` and `evaluate`, a head under a sparse cross-entropy computes only the scored tokens,
    and no logits. keras-hub's `generate` computes only the tokens that exist. Values stay the same
    but for rounding and the draw of dropout. Weights, names and configs do not change, so a saved
    or cloned model is a stock one. A `tf.function` of yours that has already traced the model keeps
    its trace.

    The kernels need a CPU. On a GPU, and under XLA inside `portable()`, `skip_padding` packs a
    batch's sequences into fewer rows instead.

    Args:
        model: A Keras 3 model or layer, compiled or not.
        skip_padding: Whether to leave out each padded token that nothing reads. In a graph,
            the outputs at padded positions may then be zero, or what a last softmax or sigmoid
            makes of zeros. `fit`, `evaluate` and `compute_loss` stay the same.
        sample: One batch of inputs, for a model that does not say what it takes, such as a
            subclassed one. It builds the model, and lets the report tell what runs.

    Returns:
        A report with the lists `fused` and `packed`, and the dict `skipped`. It takes a trace of
        the model, which without `skip_padding` waits until the report is first read.

    Example:
        >>> import keras
        >>> x = keras.Input([None, 8])
        >>> model = keras.Model(x, keras.layers.MultiHeadAttention(2, 4)(x, x))
        >>> print(tw.keras.fuse(model))
        Layers on the kernels: 1 attention.
        Of the work with weights, 100% is on the kernels.
    """
    paths = _paths("fuse", model)
    if sample is not None and not isinstance(model, keras.Function):
        if not all(each.built for each in paths):
            model(keras.tree.map_structure(keras.ops.convert_to_tensor, sample))
        paths = _paths("fuse", model)
    kinds = _table.matches(list(paths))
    if (backend := keras.backend.backend()) != "tensorflow":
        obstacle = f"Keras runs on {backend}. Set KERAS_BACKEND=tensorflow"
        warnings.warn(f"tf_where: fuse changed nothing. {obstacle}.", RuntimeWarning, stacklevel=2)
        shown = {layer for layer, kind in kinds.items() if kind.role != "helper"}
        names = [paths[each] for each in _report.outside_attention(paths, kinds) if each in shown]
        return Report(skipped=dict.fromkeys(names, obstacle), summary=["Nothing is fused."])
    failed, of_steps = _self_check.of_layers(kinds), _self_check.of_steps()
    missed = [problem for layer, problem in failed.items() if not kinds[layer].is_optional]
    for problem in filter(None, dict.fromkeys([*missed, of_steps])):
        warnings.warn(f"tf_where: {problem}, so that is left out.", RuntimeWarning, stacklevel=2)
    skipped_before = [path for layer, path in paths.items() if layer in _model.skip_padding]
    unfuse(model)
    objections = _table.install(kinds, failed)
    skip_padding = skip_padding and not of_steps
    _model.install(model, skip_padding, rewrites=not of_steps)
    if skip_padding:
        _tf_private.retrace_functions_when(traced.is_scored)

    def describe() -> Report:
        survey, doubt = _try_survey(model, sample)
        report = _report.describe(paths, kinds, objections, survey, skip_padding, not of_steps)
        own = paths[model]
        if of_steps:
            report.leave_out(own, f"it computes its padding and its logits. {of_steps}")
        if not model.built:
            report.leave_out(own, _NOT_BUILT)
        elif doubt and skip_padding:
            report.leave_out(own, f"which layers skip their padding is not known, as {doubt}")
        stopped = [f"{path} {_NO_LONGER}" for path in skipped_before]
        report.summary += [_OWN_STEP] if skip_padding else stopped
        return report

    # Otherwise the report depends on this moment: on its device, or on what is still to be built.
    can_wait = modes.has_kernels() and not skip_padding and all(each.built for each in paths)
    return LateReport(describe, paths) if can_wait else describe()


def unfuse(model: keras.Layer) -> None:
    """Puts a model back on Keras's own code.

    Example:
        >>> import keras
        >>> tw.keras.unfuse(keras.layers.Softmax())
    """
    LateReport.settle(layers := _paths("unfuse", model))
    for layer in layers:
        _patches.remove_all(layer)
        _model.skip_padding.discard(layer)
        for name in _TRACES:
            if getattr(layer, name, None) is not None:
                setattr(layer, name, None)
