"""Runs pytest on each folder of tests, in a process of its own and on all cores.

`python -m tools.suites [--family=NAME] [PYTEST ARGUMENTS]`. TensorFlow never frees what it has
traced, so one process for all tests grows to gigabytes, and slows down. Beside a GPU, the tests
that need the CPU run in a further process, which sees no GPU.
"""

import argparse
import itertools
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
_HAS_A_GPU = """
import tensorflow as tf, tf_where as tw
print(tw.build_info()["cuda"] and len(tf.config.list_physical_devices("GPU")) > 0)
"""
# Further arguments of pytest, and variables of its environment.
_Selection = tuple[list[str], dict[str, str]]


def _selections(python: Path, package: Path) -> list[_Selection]:
    variables = os.environ | {"PYTHONPATH": str(package.parent)}
    answer = subprocess.check_output([python, "-c", _HAS_A_GPU], env=variables, text=True)
    if answer.strip() != "True":
        return [([], {})]
    return [(["-m", "not cpu"], {}), (["-m", "cpu"], {"CUDA_VISIBLE_DEVICES": ""})]


def all_pass(python: Path, package: Path, arguments: list[str], family: str | None = None) -> bool:
    """Tests the package in that folder, or one family of it, with the docstrings."""
    names = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} - {*_APART, *_LONGEST}
    groups = [*([f"tests/{name}"] for name in (*_LONGEST, *sorted(names))), [str(package)]]
    command = [str(python), "-m", "pytest", "-q", f"--override-ini=pythonpath={package.parent} ."]
    cores = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    if family:
        groups = [[f"tests/{family}", *map(str, package.glob(f"_{family}"))]]
        command.append(f"--numprocesses={cores}")

    def run(job: tuple[list[str], _Selection]) -> tuple[str, int]:
        folders, (marks, variables) = job
        done = subprocess.run(
            [*command, *folders, *marks, *arguments],
            cwd=ROOT,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        name = " ".join([folders[0], *marks])
        print(f"\n{name}\n{done.stdout}", flush=True)
        return name, done.returncode

    with ThreadPoolExecutor(1 if family else cores) as pool:
        codes = dict(pool.map(run, itertools.product(groups, _selections(python, package))))
    # pytest ends with 5 where the arguments select no test.
    failed = [name for name, code in codes.items() if code not in (0, 5)]
    if failed:
        print(f"Failed in {', '.join(failed)}.")
    return not failed and 0 in codes.values()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--family")
    options, rest = parser.parse_known_args()
    sys.exit(not all_pass(Path(sys.executable), ROOT / "python/tf_where", rest, options.family))
