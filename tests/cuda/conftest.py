"""The CUDA build, as far as it can be checked without a GPU. `make test-cuda` runs these."""

import pytest

from tools import cuda


@pytest.fixture(scope="session")
def toolkit():
    return cuda.home()
