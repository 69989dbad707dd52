"""Runs clang-format on all C++, and clang-tidy on what needs no TensorFlow.

clang-tidy reads the CUDA kernels as the simulated grid does: as plain C++.

`python -m tools.lint_cpp --fix` formats the files and checks nothing.
"""

import concurrent.futures
import os
import re
import subprocess
import sys
from pathlib import Path

from tools import conda_forge, cuda, highway
from tools.bazel import ROOT

_CLANG_VERSION = "22.1.0"
_FOLDERS = ("tf_ops", "tests", "benchmarks", "gpu_check")
# The files that need no TensorFlow.
_FOR_TIDY = re.compile(r"tf_ops/\w+/(cpu|cuda)/|tf_ops/library_info|(?!tf_ops/|tests/cuda/)")


def _sources(*suffixes: str) -> list[str]:
    paths = (path for folder in _FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(str(path.relative_to(ROOT)) for path in paths if path.suffix in suffixes)


def _passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout + result.stderr)
    return result.returncode == 0


def _tidy_flags() -> list[str]:
    # The system compiler's standard library, which the build uses too.
    return [
        "-std=c++17",
        "-Wall",
        "-I.",
        f"-isystem{highway.include_dir()}",
        f"-isystem{cuda.include_dir()}",
        "-xc++",
        "--gcc-toolchain=/usr",
        "--sysroot=/",
        # The analyzer follows the paths of a function until this budget is spent, and an unrolled
        # loop spends any. With the default of 225,000, it alone takes half an hour of one core.
        *("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000"),
    ]


def main() -> None:
    """The command line."""
    prefix = conda_forge.install(
        f"clang-{_CLANG_VERSION}", [f"clang-tools={_CLANG_VERSION}", f"clang={_CLANG_VERSION}"]
    )
    if prefix is None:
        sys.exit("The C++ linters come from conda-forge. Install micromamba, mamba or conda.")
    fix = sys.argv[1:] == ["--fix"]
    action = ["-i"] if fix else ["--dry-run", "--Werror"]
    passed = [_passes(prefix / "bin/clang-format", *action, *_sources(".h", ".cc", ".cu"))]
    if not fix:
        tidy, flags = [str(prefix / "bin/clang-tidy"), "--quiet"], _tidy_flags()
        files = [name for name in _sources(".cc", ".cu") if _FOR_TIDY.match(name)]
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            passed += pool.map(lambda name: _passes(*tidy, name, "--", *flags), files)
    sys.exit(0 if all(passed) else "The C++ linters found problems.")


if __name__ == "__main__":
    main()
