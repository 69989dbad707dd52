"""Runs code in a new interpreter, for what is fixed once per process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tf_where as tw

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path(tw.__file__).parent
TIMEOUT_S = 900


def environment(package=PACKAGE, **variables):
    """With `package=None`, the new process does not get this copy of tf_where."""
    path = [] if package is None else [str(package.parent), str(ROOT)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)} | variables


def run(*arguments, package=PACKAGE, **variables):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(package, **variables),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def run_code(code, *arguments, **options):
    return run("-c", textwrap.dedent(code), *arguments, **options)
