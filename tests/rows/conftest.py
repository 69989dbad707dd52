import pytest

from tests.modes import allowing_rounding


@pytest.fixture
def mode(mode):
    return allowing_rounding(mode)
