"""Fast, compiled, batched and differentiable selection for TensorFlow."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

try:
    import tensorflow as _tf  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != "tensorflow":
        raise
    raise ImportError(
        "tf_where needs TensorFlow, and leaves the choice of package to you. Run "
        "`pip install 'tensorflow==2.22.*'`, or on x86-64 `pip install 'tensorflow-cpu==2.22.*'`."
    ) from _error

from tf_where._accelerate.api import accelerate
from tf_where._attention.api import dot_product_attention
from tf_where._core import _public
from tf_where._core._backend import portable
from tf_where._core._library import build_info
from tf_where._graphs.api import is_dag, topological_sort
from tf_where._lazy.apply_where import apply_where
from tf_where._lazy.masked_map import masked_map
from tf_where._lazy.piecewise import piecewise
from tf_where._masks.api import boolean_mask, boolean_unmask, boolean_update
from tf_where._masks.coordinates import argwhere, nonzero
from tf_where._reductions.api import (
    argmax,
    argmin,
    log_softmax,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_std,
    reduce_sum,
    reduce_variance,
    softmax,
)
from tf_where._results import Padded, Unique
from tf_where._rows.api import dense, linear_cross_entropy
from tf_where._rows.routed_api import routed_dense
from tf_where._select.api import batch_select, select
from tf_where._unique.api import unique
from tf_where._where import where_v2

if _TYPE_CHECKING:
    from tf_where import keras as keras

where = where_v2

_public.on_keras_tensors(
    lambda *call: _importlib.import_module("tf_where.keras._symbolic").call(*call)
)

__all__ = [
    "Padded",
    "Unique",
    "accelerate",
    "apply_where",
    "argmax",
    "argmin",
    "argwhere",
    "batch_select",
    "boolean_mask",
    "boolean_unmask",
    "boolean_update",
    "build_info",
    "dense",
    "dot_product_attention",
    "is_dag",
    "linear_cross_entropy",
    "log_softmax",
    "masked_map",
    "nonzero",
    "piecewise",
    "portable",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "routed_dense",
    "select",
    "softmax",
    "topological_sort",
    "unique",
    "where",
    "where_v2",
]


def __getattr__(name: str) -> object:
    """`tw.keras` is imported when it is first used, since it imports Keras."""
    if name != "keras":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module("tf_where.keras")
