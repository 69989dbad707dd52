import contextlib
import importlib

import pytest

import tf_where as tw
from tests.modes import MODES


@pytest.fixture(params=MODES.values(), ids=MODES.keys())
def mode(request):
    """Runs the test once in each execution mode: call `mode(fn, *arrays)`."""
    return request.param


@pytest.fixture(params=["native", "portable"])
def form(request):
    """Runs the test on the native ops, and again inside `tw.portable()`."""
    with tw.portable() if request.param == "portable" else contextlib.nullcontext():
        yield request.param


@pytest.fixture
def policy(request):
    """Takes the name of a dtype policy, as an indirect parameter."""
    keras = importlib.import_module("keras")
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")
