import pytest

from tests.modes import allowing_rounding
from tf_where._rows import class_blocks, stock


@pytest.fixture
def mode(mode):
    return allowing_rounding(mode)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes the stock form of the cross-entropy loop, even for a few classes."""
    monkeypatch.setattr(class_blocks, "_FEWEST_CLASSES", 2)
    monkeypatch.setattr(class_blocks, "_BLOCK_LOGITS", 2)
    monkeypatch.setattr(class_blocks, "_FEWEST_CLASSES_ON_A_GPU", 2)
    monkeypatch.setattr(stock, "_FEW_CLASSES", 2)
