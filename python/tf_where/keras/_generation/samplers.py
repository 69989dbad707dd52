"""What generation knows about keras-hub's samplers."""

import functools
import types
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_where.keras._generation.one_thread import on_one_thread

# For each loop that goes token by token: the setting that says how many rows it makes of each.
_WIDTHS = {"Sampler": None, "BeamSampler": "num_beams", "ContrastiveSampler": "k"}

# A server may get a new temperature with each request, and each takes a small trace.
_MOST_TRACES = 64


def _is_hubs(sampler: Any, *methods: str) -> bool:
    found = (getattr(getattr(sampler, name, None), "__module__", None) for name in methods)
    return all(str(each).startswith("keras_hub.") for each in found)


def _loop_of(sampler: Any) -> str:
    """The name of the class that has the sampler's loop, if that is keras-hub's."""
    is_hubs = _is_hubs(sampler, "__call__")
    return str(sampler.__call__.__qualname__.partition(".")[0]) if is_hubs else ""


def is_known(sampler: Any) -> bool:
    """Whether the sampler's loop goes token by token, and keeps a row's beams together."""
    return _loop_of(sampler) in _WIDTHS


def picks_from_one_step(sampler: Any) -> bool:
    """Whether each token comes from `get_next_token`."""
    return _loop_of(sampler) == "Sampler"


def chooses_as_hub_does(sampler: Any) -> bool:
    """Whether keras-hub's own code chooses each token, and so from its row alone."""
    return _is_hubs(sampler, "get_next_token", "compute_probabilities")


def is_hubs_own(sampler: Any) -> bool:
    """Whether the sampler is of no subclass, and `chooses_as_hub_does`."""
    return type(sampler).__module__.startswith("keras_hub.") and chooses_as_hub_does(sampler)


def frees_rows(sampler: Any) -> bool:
    """Whether nothing can tell if the rows of a batch are at the same position."""
    is_plain = picks_from_one_step(sampler) and chooses_as_hub_does(sampler)
    return is_plain and _is_hubs(sampler, "run_loop")


def width(sampler: Any) -> int:
    """How many beams or candidates a known sampler has for each row."""
    name = _WIDTHS[_loop_of(sampler)]
    return 1 if name is None else int(getattr(sampler, name))


class _Seed(keras.random.SeedGenerator):
    """Gives one seed, and has no state."""

    def __init__(self, value: tf.Tensor) -> None:
        self._value = value

    def next(self, ordered: bool = True) -> tf.Tensor:
        return self._value


@functools.lru_cache(_MOST_TRACES)
def _traced(kind: type, settings: tuple[tuple[str, Any], ...]) -> Any:
    """The choice of any sampler with these settings, from logits and a seed."""

    def choose(logits: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        sampler: Any = object.__new__(kind)
        vars(sampler).update(settings, seed_generator=_Seed(seed))
        return sampler.get_next_token(sampler.compute_probabilities(logits))

    return tf.function(choose, autograph=False)


def choose(sampler: Any, logits: tf.Tensor) -> int:
    """The token for one row, now. keras-hub's own samplers run as a trace, which is faster."""
    settings = {name: each for name, each in vars(sampler).items() if "seed" not in name}
    is_plain = all(isinstance(each, int | float | None) for each in settings.values())
    if is_plain and is_hubs_own(sampler):
        generator = getattr(sampler, "seed_generator", None)
        seed = None if generator is None else generator.next()
        kind: type = type(sampler)
        with on_one_thread():
            token = _traced(kind, tuple(settings.items()))(logits, seed)
    else:
        token = sampler.get_next_token(sampler.compute_probabilities(logits))
    return int(np.asarray(token).item())


def _seed_after(generator: keras.random.SeedGenerator, draws: tf.Tensor) -> tf.Tensor:
    state = tf.convert_to_tensor(generator.state)
    return state + tf.cast(tf.stack([0, draws]), state.dtype)


class Picker:
    """Picks tokens for rows at different positions, with the draws of keras-hub's loop.

    That loop draws for the whole batch at each position, with the next seed. So a row's token is
    its part of such a draw, with the seed of the row's own position.
    """

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self._generator: keras.random.SeedGenerator | None = None

    def pick(self, logits: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        """A token for each row, as in that step of the loop; or any, for a negative step."""

        def categorical(scores: tf.Tensor, count: int, seed: Any, dtype: str) -> tf.Tensor:
            def draw(left: tf.Tensor, drawn: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                step = tf.reduce_max(left)
                new = keras.random.categorical(scores, count, dtype, _Seed(_seed_after(seed, step)))
                is_due = tf.equal(left, step)
                return tf.where(is_due, -1, left), tf.where(is_due[:, None], new, drawn)

            self._generator, start = seed, (steps, tf.zeros_like(scores[:, :count], dtype))
            return tf.while_loop(lambda left, _: tf.reduce_any(left >= 0), draw, start)[1]

        # Only the draw is repeated, and not a sort before it. So the method gets another `random`.
        method = self._sampler.get_next_token
        names = method.__globals__ | {"random": types.SimpleNamespace(categorical=categorical)}
        choose = types.FunctionType(method.__code__, names, closure=method.__closure__)
        return choose(method.__self__, self._sampler.compute_probabilities(logits))

    def finish(self, steps: tf.Tensor) -> None:
        """Leaves the sampler's seed where that many steps of the loop would."""
        if self._generator is not None:
            self._generator.state.assign(_seed_after(self._generator, steps))
