"""A pytest plugin that spreads the cases of a test over the modes.

Tracing takes most of the suite's time, so a test with several cases runs each of them eagerly and
in a third of the other modes. The thirds rotate, so the test still runs in every mode.
Which third a case gets turns with the commit, or is set by `--turn`. `--every-mode` runs them all.
"""

import collections
import subprocess

import pytest

from tests.modes import MODES

_TURNS = 3
_EAGER = (MODES["eager"], MODES["portable_eager"])


def pytest_addoption(parser):
    parser.addoption("--every-mode", action="store_true", help="run every case in every mode")
    parser.addoption("--turn", type=int, choices=range(_TURNS), help="which third of the modes")


def pytest_configure(config):
    if config.option.turn is None:
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=config.rootpath)
        config.option.turn = int(commit, 16) % _TURNS


def pytest_terminal_summary(terminalreporter, config):
    if not config.option.every_mode:
        terminalreporter.write_line(f"The modes were sampled with --turn={config.option.turn}.")


def _left_out(items, turn):
    """From the items of one test function."""
    modes, cases, places = {}, {}, []
    for item in items:
        params = dict(item.callspec.params)
        mode = modes.setdefault(params.pop("mode"), len(modes))
        # Values such as arrays have no hash, but all modes get the same objects.
        case = cases.setdefault(tuple(map(id, params.values())), len(cases))
        places.append(mode + case + turn)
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
    groups = (_left_out(group, config.option.turn) for group in by_function.values())
    left_out = dict.fromkeys(item for group in groups for item in group)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
