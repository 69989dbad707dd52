"""Runs code in a new process, for what is fixed once per process.

TensorFlow takes seconds to import. So the process is forked from one that has imported it, but has
run nothing: it reads its settings when it first needs them.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import tf_where as tw
from tests import forked

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path(tw.__file__).parent
TIMEOUT_S = 900

# Options of `run`. Where oneDNN is on, its allocator waits 10 s before each failure.
FAILING_AT_ONCE = {"is_fresh": True, "TF_ENABLE_ONEDNN_OPTS": "0"}

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tensorflow", "pytest"])


def environment(package=PACKAGE, **variables):
    """With `package=None`, the new process does not get this copy of tf_where."""
    path = [] if package is None else [str(package.parent), str(ROOT)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)} | variables


def _forked(arguments, variables, outputs):
    path = [str(ROOT), *filter(None, variables["PYTHONPATH"].split(os.pathsep))]
    path += [each for each in sys.path if Path(each).resolve() != PACKAGE.resolve().parent]
    process = _FORKS.Process(target=forked.main, args=(arguments, variables, ROOT, path, outputs))
    process.start()
    try:
        process.join(TIMEOUT_S)
        return process.exitcode
    finally:
        process.kill()


def run(*arguments, package=PACKAGE, is_fresh=False, **variables):
    """What `python ARGUMENTS` prints. If it `is_fresh`, it starts with nothing imported."""
    arguments, variables = list(map(str, arguments)), environment(package, **variables)
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        if is_fresh:
            options = {"env": variables, "cwd": ROOT, "stdout": out, "stderr": err}
            status = subprocess.call([sys.executable, *arguments], timeout=TIMEOUT_S, **options)
        else:
            status = _forked(arguments, variables, (out.name, err.name))
        printed, errors = (Path(each.name).read_text(errors="replace") for each in (out, err))
    assert status == 0, f"Status {status}.\n{printed[-4000:]}{errors[-4000:]}"
    return printed


def run_code(code, *arguments, **options):
    return run("-c", textwrap.dedent(code), *arguments, **options)
