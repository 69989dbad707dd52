"""Runs pytest on each folder of tests, in a process of its own and on all cores.

`python -m tools.suites [PYTEST ARGUMENTS]`. TensorFlow never frees what it has traced, so one
process for all tests grows to gigabytes, and slows down.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.bazel import ROOT

# These need another build or environment, and have targets of their own.
_APART = "cuda", "keras_hub"
# These start first, so that all cores end together.
_LONGEST = "keras", "together"
_MOST_PROCESSES = 8


def all_pass(python: Path, package: Path, arguments: list[str]) -> bool:
    """Tests the package in that folder, its docstrings too."""
    names = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} - {*_APART, *_LONGEST}
    folders = [*(f"tests/{name}" for name in (*_LONGEST, *sorted(names))), str(package)]
    command = [str(python), "-m", "pytest", "-q", f"--override-ini=pythonpath={package.parent} ."]

    def run(folder: str) -> int:
        done = subprocess.run(
            [*command, folder, *arguments],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        print(f"\n{folder}\n{done.stdout}", flush=True)
        return done.returncode

    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)) as pool:
        codes = dict(zip(folders, pool.map(run, folders), strict=True))
    # pytest ends with 5 where the arguments select no test.
    failed = [folder for folder, code in codes.items() if code not in (0, 5)]
    if failed:
        print(f"Failed in {', '.join(failed)}.")
    return not failed and 0 in codes.values()


if __name__ == "__main__":
    sys.exit(not all_pass(Path(sys.executable), ROOT / "python/tf_where", sys.argv[1:]))
