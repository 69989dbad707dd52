"""A pytest plugin that spreads the cases of a test over the modes.

Tracing takes most of the suite's time, so a test with several cases runs each of them eagerly and
in a third of the other modes. The thirds rotate, so the test still runs in every mode.
`--every-mode` runs every case in every mode.
"""

import collections

import pytest

from tests.modes import MODES

_TURNS = 3
_EAGER = (MODES["eager"], MODES["portable_eager"])


def pytest_addoption(parser):
    parser.addoption("--every-mode", action="store_true", help="run every case in every mode")


def _left_out(items):
    """From the items of one test function."""
    modes, cases, places = {}, {}, []
    for item in items:
        params = dict(item.callspec.params)
        mode = modes.setdefault(params.pop("mode"), len(modes))
        # Values such as arrays have no hash, but all modes get the same objects.
        case = cases.setdefault(tuple(map(id, params.values())), len(cases))
        places.append(mode + case)
    turns = min(_TURNS, len(modes), len(cases))
    return [item for item, place in zip(items, places, strict=True) if place % turns]


@pytest.hookimpl(trylast=True)  # After `-k`, so that a case chosen alone runs in all its modes.
def pytest_collection_modifyitems(config, items):
    if config.getoption("every_mode"):
        return
    by_function = collections.defaultdict(list)
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if "mode" in params and params["mode"] not in _EAGER:
            by_function[item.parent, item.originalname].append(item)
    left_out = dict.fromkeys(item for group in by_function.values() for item in _left_out(group))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
