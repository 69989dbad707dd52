import pytest

from tests.modes import allowing_rounding
from tf_where._rows import logits


@pytest.fixture
def mode(mode):
    return allowing_rounding(mode)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes the stock form of the cross-entropy loop over a few classes."""
    monkeypatch.setattr(logits, "_FEWEST_CLASSES", 2)
    monkeypatch.setattr(logits, "_BLOCK_LOGITS", 2)
