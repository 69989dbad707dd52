"""Builds the CUDA kernels, checks them against NumPy, sanitizes them and times them.

Needs nvcc, NumPy, and CuPy or PyTorch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpu_check import cases, kernels, memory, speed

_STEPS = ("check", "sanitize", "bench")
# The sanitizers slow a kernel down many times over, so they get fewer seeds.
_SANITIZER_SEEDS = {"memcheck": 60, "racecheck": 20, "synccheck": 20}
_SANITIZER_TIMEOUT_S = 90


def _sanitize(library: Path) -> list[str]:
    """Runs the check again under each tool, and returns those that did not pass."""
    sanitizer = kernels.toolkit_program("compute-sanitizer")
    # Only our kernels, whose names all hold the namespace.
    flags = ["--error-exitcode", "1", "--kernel-name", "kns=tf_where"]
    failed = []
    for tool, seeds in _SANITIZER_SEEDS.items():
        print(f"compute-sanitizer --tool {tool}", flush=True)
        check = ["-m", "gpu_check", "check", f"--library={library}", f"--seeds={seeds}"]
        command = [sanitizer, "--tool", tool, *flags, sys.executable, *check]
        try:
            subprocess.run(command, cwd=kernels.ROOT, timeout=_SANITIZER_TIMEOUT_S, check=True)
        except subprocess.SubprocessError as error:
            failed.append(f"{tool}: {error}")
    return failed


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m gpu_check", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(_STEPS)}; all by default")
    parser.add_argument("--simulate", action="store_true", help="run on the host, with no GPU")
    parser.add_argument("--seeds", type=int, default=600, help="how many random shapes to check")
    parser.add_argument("--scale", type=int, default=16, help="size against the CPU's workloads")
    parser.add_argument("--library", type=Path, help="use kernels that are already built")
    parser.add_argument("--out", type=Path, help="also write the tables to this file")
    options = parser.parse_args()
    steps = options.steps or (["check"] if options.simulate else _STEPS)
    if unknown := set(steps) - set(_STEPS):
        parser.error(f"no step is named {', '.join(sorted(unknown))}")
    if options.simulate and "sanitize" in steps:
        parser.error("compute-sanitizer needs a GPU")

    start = time.monotonic()
    device = memory.Device() if options.simulate else memory.find_gpu()
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        library = options.library or kernels.build(Path(folder), device.architecture)
        loaded = kernels.Kernels(library.resolve())
        if "check" in steps:
            cases.check(loaded, device, options.seeds)
        if "bench" in steps:
            report = speed.run(loaded, device, options.scale)
            print(f"\n{report}\n", flush=True)
            if options.out:
                options.out.write_text(f"{report}\n")
        if "sanitize" in steps:
            failed = _sanitize(library.resolve())
    print(f"Took {time.monotonic() - start:.0f} s.")
    sys.exit(os.linesep.join(failed) or None)


if __name__ == "__main__":
    main()
