import keras
import pytest


@pytest.fixture
def policy(request):
    """Takes the name of a dtype policy, as an indirect parameter."""
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")
