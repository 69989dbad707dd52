"""`fuse`, `unfuse` and the report."""

import dataclasses
import warnings

import keras

from tf_where.keras import _attention, _decoder, _patches, _self_check, _skip_padding, _softmax

# Where Keras and keras-hub keep a model's traces.
_TRACES = "train_function", "test_function", "predict_function", "generate_function"


@dataclasses.dataclass
class Report:
    """What `fuse` did. It prints as a table.

    Attributes:
        fused: The paths of the layers that now run on the kernels.
        skipped: For the path of each that was left alone, the reason. With `skip_padding`, that
            includes layers that are fused, but still compute their padding.
        packed: The paths of the layers that now run on the valid tokens alone.
    """

    fused: list[str] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    packed: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        rows = {"layer": ["outcome"]}
        outcomes = [(path, "fused") for path in self.fused]
        outcomes += [(path, "skips padding") for path in self.packed]
        for path, outcome in outcomes + [(p, f"skipped: {why}") for p, why in self.skipped.items()]:
            rows.setdefault(path, []).append(outcome)
        width = max(map(len, rows))
        return "\n".join(f"{path:{width}}  {'; '.join(each)}" for path, each in rows.items())

    __repr__ = __str__


def _layers(function: str, model: object) -> dict[keras.Layer, str]:
    if not isinstance(model, keras.Layer):
        raise TypeError(f"{function}: model is {model!r:.60}. Pass a Keras 3 model or layer.")
    paths: dict[keras.Layer, str] = {}
    for path, layer in _patches.walk(model):
        paths.setdefault(layer, path)
    return paths


def _candidates(layers: dict[keras.Layer, str]) -> dict[keras.Layer, type]:
    """The layers that have an override, each with the class that it is written for."""
    found = {layer: kind for layer in layers if (kind := _attention.base_of(layer))}
    inner = {id(getattr(layer, "_softmax", None)) for layer in found}
    for layer in layers:
        if isinstance(layer, keras.layers.Softmax) and id(layer) not in inner:
            found[layer] = keras.layers.Softmax
        elif _decoder.is_stock(layer):
            found[layer] = type(layer)
    return found


def _obstacle(candidates: dict[keras.Layer, type]) -> str | None:
    if (backend := keras.backend.backend()) != "tensorflow":
        return f"Keras runs on {backend}. Set KERAS_BACKEND=tensorflow"
    return next(filter(None, map(_self_check.problem, dict.fromkeys(candidates.values()))), None)


def fuse(model: keras.Layer, *, skip_padding: bool = False) -> Report:
    """Makes a model's attention and masked softmax run on the kernels, in place.

    Values stay the same but for rounding and the draw of dropout. Weights, names and configs do not
    change, so a saved or cloned model is a stock one. A `tf.function` of yours that has already
    traced the model keeps its trace.

    Args:
        model: A Keras 3 model or layer, compiled or not.
        skip_padding: Whether per-token layers also run on the valid tokens alone, where that is
            proven to change no valid value. The outputs at padded positions then become zero, or
            what the last activation makes of zeros.

    Returns:
        A report with the lists `fused` and `packed`, and the dict `skipped`.

    Example:
        >>> import keras
        >>> x = keras.Input([None, 8])
        >>> model = keras.Model(x, keras.layers.MultiHeadAttention(2, 4, name="attention")(x, x))
        >>> print(tw.keras.fuse(model))
        layer      outcome
        attention  fused
    """
    layers = _layers("fuse", model)
    candidates, report = _candidates(layers), Report()
    if obstacle := _obstacle(candidates):
        warnings.warn(f"tf_where: fuse changed nothing. {obstacle}.", RuntimeWarning, stacklevel=2)
        return Report(skipped={layers[each]: obstacle for each in candidates or [model]})
    unfuse(model)
    for layer, kind in candidates.items():
        if _decoder.is_stock(layer):
            _decoder.install(layer)
            continue
        family = _softmax if kind is keras.layers.Softmax else _attention
        if objection := family.objection(layer):
            report.skipped[layers[layer]] = objection
        else:
            family.install(layer)
            report.fused.append(layers[layer])
    if not model.built:
        report.skipped[layers[model]] = (
            "it is not built, so layers that it makes later are not fused"
        )
    elif skip_padding:
        packed, left = _skip_padding.install(model)
        report.packed = [layers[each] for each in packed if each in layers]
        for layer, reason in left.items():
            report.skipped.setdefault(
                layers.get(layer, layer.name), f"it computes its padding: {reason}"
            )
    return report


def unfuse(model: keras.Layer) -> None:
    """Puts a model back on Keras's own code.

    Example:
        >>> import keras
        >>> tw.keras.unfuse(keras.layers.Softmax())
    """
    for layer in _layers("unfuse", model):
        _patches.remove_all(layer)
        if isinstance(layer, keras.Sequential) and layer._functional is not None:
            _patches.remove_all(layer._functional)
        for name in _TRACES:
            if getattr(layer, name, None) is not None:
                setattr(layer, name, None)
