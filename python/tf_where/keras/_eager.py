"""Calls a model eagerly, with the outputs that it has in a graph that leaves out its padding.

Only a trace shows what the padding is. A model of Keras's and keras-hub's own layers runs as that
trace. Any other may count on its Python code running in each call, so it is computed whole, and its
padding is overwritten afterwards.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where._attention import api as attention
from tf_where._select.api import batch_select
from tf_where.keras import _patches, _traced
from tf_where.keras._patches import Method

# The attribute by which an output tells its loss what it was before the padding was overwritten.
_NOTE = "_tf_where_whole"
_LIBRARIES = "keras.", "keras_hub."
# A model is usually called in a few ways. Beyond this many, something in its arguments counts up.
_MOST_TRACES = 32


def whole(tensor: Any) -> Any:
    """An eager output with its stock values at the padding. Anything else is returned as it is."""
    return getattr(tensor, _NOTE, tensor)


class _Arguments:
    """The arguments of a call, as tensors and the rest. Keras's masks count among the tensors."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self._structure = args, kwargs
        flat = keras.tree.flatten(self._structure)
        self._leaves = [leaf for each in flat for leaf in (each, _patches.mask_of(each))]
        self._is_array = [isinstance(x, np.ndarray) or tf.is_tensor(x) for x in self._leaves]
        pairs = list(zip(self._leaves, self._is_array, strict=True))
        self.tensors = [keras.ops.convert_to_tensor(each) for each, is_array in pairs if is_array]
        self.specs = tf.nest.map_structure(tf.type_spec_from_value, self.tensors)
        rest = [... if is_array else each for each, is_array in pairs]
        self.key = repr((rest, keras.tree.map_structure(lambda _: 0, self._structure)))

    def call(self, function: Method, tensors: Any) -> Any:
        """Calls `function` with other tensors in their places."""
        given = iter(tensors)
        pairs = zip(self._leaves, self._is_array, strict=True)
        leaves = [next(given) if is_array else each for each, is_array in pairs]
        flat = map(_patches.annotated, leaves[::2], leaves[1::2])
        args, kwargs = keras.tree.pack_sequence_as(self._structure, list(flat))
        return function(*args, **kwargs)


@dataclasses.dataclass
class _Trace:
    specs: list[tf.TypeSpec]
    # None if the model cannot be traced.
    run: Callable[..., Any] | None


def _is_foreign(value: Any) -> bool:
    """Whether an operation, or a function that it keeps, is not the libraries' own."""
    is_code = callable(value) and not isinstance(value, type) and not hasattr(value, "replaced")
    return is_code and not str(getattr(value, "__module__", "")).startswith(_LIBRARIES)


def _is_library_code(layers: list[keras.Layer]) -> bool:
    parts = [each for layer in layers for each in (layer, *getattr(layer, "_operations", ()))]
    kept = [
        value
        for part in parts
        for name, value in vars(part).items()
        if not name.endswith("_function") and name not in ("loss", "build")
    ]
    return not any(map(_is_foreign, parts + kept)) and not any(
        isinstance(each, keras.layers.Lambda) or each.activity_regularizer for each in layers
    )


class Eager:
    """The traces of one model, which last while no attribute of its layers is replaced."""

    def __init__(self, model: keras.Layer) -> None:
        self._model = model
        self._state: list[Any] = []
        self._is_library_code = False
        self._traces: dict[object, _Trace] = {}

    def __call__(self, stock: Method, args: Any, kwargs: dict[str, Any]) -> Any:
        """What `stock(*args, **kwargs)` gives, but for the padding."""
        self._forget_if_changed()
        given = _Arguments(args, kwargs)
        if self._may_run_a_trace() and (run := self._find(self._trace_call, stock, given)):
            results, masks, logits = run(*given.tensors)
            flat = map(_patches.annotated, keras.tree.flatten(results), masks, logits)
            return keras.tree.pack_sequence_as(results, list(flat))
        with _traced.inside():
            results = stock(*args, **kwargs)
        if (run := self._find(self._trace_padding, stock, given)) is None:
            return results
        flat, paddings = keras.tree.flatten(results), run(*given.tensors)
        for index, (kept, fill) in paddings.items():
            old = flat[index]
            logits = _patches.logits_of(old)
            logits = None if logits is None else batch_select(kept, logits, 0)
            new = batch_select(kept, old, fill)
            flat[index] = _patches.annotated(new, _patches.mask_of(old), logits)
            setattr(new, _NOTE, old)
        return keras.tree.pack_sequence_as(results, flat)

    def _forget_if_changed(self) -> None:
        layers = _patches.layers_of(self._model)
        # A layer may keep a tensor of each call, which is no setting.
        state = [x for each in layers for x in vars(each).values() if not isinstance(x, tf.Tensor)]
        if list(map(id, state)) != list(map(id, self._state)) or len(self._traces) > _MOST_TRACES:
            self._state, self._traces = state, {}
            self._is_library_code = _is_library_code(layers)

    def _may_run_a_trace(self) -> bool:
        is_debugged = tf.config.functions_run_eagerly() or getattr(
            self._model, "run_eagerly", False
        )
        is_stateless = _patches.scope("stateless_scope") is not None
        is_plain = not (is_debugged or is_stateless or tf.distribute.has_strategy())
        return self._is_library_code and is_plain

    def _find(self, trace: Method, stock: Method, given: _Arguments) -> Callable[..., Any] | None:
        """A trace that takes the arguments. Sizes that differ between calls are left open."""
        context = _patches.is_training(), attention.runs_native(tf.float32)
        key = trace.__name__, given.key, repr(context)
        known = self._traces.get(key)
        choices = [given.specs]
        if known is not None:
            pairs = list(zip(given.specs, known.specs, strict=True))
            if all(new.is_subtype_of(old) for new, old in pairs):
                return known.run
            wider = [new.most_specific_common_supertype([old]) for new, old in pairs]
            if all(each is not None and each.shape.rank is not None for each in wider):
                choices.insert(0, wider)
        for specs in choices:
            try:
                with _patches.unchanged(self._model):
                    self._traces[key] = _Trace(specs, trace(stock, given, specs))
                break
            except Exception:  # Such as a call of `.numpy()`. The eager call raises any real error.
                self._traces[key] = _Trace(specs, None)
        return self._traces[key].run

    def _trace_call(self, stock: Method, given: _Arguments, specs: Any) -> Any:
        def run(*tensors: Any) -> Any:
            call = _traced.Call(self._model, lambda: given.call(stock, tensors))
            if any(each._losses for each in _patches.layers_of(self._model)):
                raise ValueError("An added loss cannot leave the trace.")
            flat = keras.tree.flatten(results := call.without_padding())
            return results, list(map(_patches.mask_of, flat)), list(map(_patches.logits_of, flat))

        return tf.function(run, autograph=False).get_concrete_function(*specs)

    def _trace_padding(self, stock: Method, given: _Arguments, specs: Any) -> Any:
        """A function that gives the kept tokens and the fill of each output that has padding."""
        paddings: dict[int, tuple[tf.Tensor, tf.Tensor]] = {}
        feeds: list[Any] = []

        def run(*tensors: Any) -> None:
            feeds.extend(tensors)
            call = _traced.Call(self._model, lambda: given.call(stock, tensors))
            call.plan()
            for index, each in enumerate(call.outputs):
                if each and each.shown:
                    fill = call.skipping.fill(each.tensor)
                    fill = tf.zeros([], each.tensor.dtype) if fill is None else fill
                    paddings[index] = call.skipping.kept(each), fill

        # Unlike a `tf.function`, this one can be cut down to the masks, with no update of state.
        traced = tf.compat.v1.wrap_function(tf.autograph.experimental.do_not_convert(run), specs)
        return traced.prune(feeds, paddings) if paddings else None
