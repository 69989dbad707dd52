"""Runs tests/native under the sanitizers: `python -m tools.sanitize SEEDS`."""

import concurrent.futures
import os
import platform
import subprocess
import sys
from pathlib import Path

from tools import cuda, highway
from tools.bazel import ROOT

# Each build, and the share of the seeds that it gets: ThreadSanitizer is the slower.
_SANITIZERS = {"address,undefined": 1, "thread": 4}
_TARGETS = ("baseline", "avx2", "avx512")


def _build(sanitizers: str) -> Path:
    folder = ROOT / "build" / "sanitize" / sanitizers.replace(",", "_")
    folder.mkdir(parents=True, exist_ok=True)
    compiler = [os.environ.get("CXX", "g++"), f"-fsanitize={sanitizers}", "-pthread"]
    flags = ["-std=c++17", "-O1", "-g1", "-fno-sanitize-recover=all", "-fno-strict-aliasing"]
    flags += [f"-I{ROOT}", f"-isystem{highway.include_dir()}", f"-isystem{cuda.include_dir()}"]
    patterns = ("tf_ops/cpu/*.cc", "tf_ops/cuda/*.cu", "tests/native/*.cc")
    sources = [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    headers = [*ROOT.glob("tf_ops/*/*.h"), *ROOT.glob("tests/native/*.h"), Path(__file__)]
    headers_changed = max(path.stat().st_mtime for path in headers)

    def compile_one(source: Path) -> Path:
        output = folder / f"{source.name}.o"
        changed = max(headers_changed, source.stat().st_mtime)
        if not output.exists() or output.stat().st_mtime <= changed:
            subprocess.run([*compiler, *flags, "-x", "c++", "-c", source, "-o", output], check=True)
        return output

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    subprocess.run([*compiler, *objects, "-o", folder / "kernels_test"], check=True)
    return folder / "kernels_test"


def main(seeds: int) -> None:
    """Exits with an error unless every sanitizer passes on every SIMD target of this CPU."""
    for sanitizers, share in _SANITIZERS.items():
        # ThreadSanitizer cannot start under the widest address randomization.
        program = ["setarch", platform.machine(), "-R", str(_build(sanitizers))]

        def run(target: str, count: int, program: list[str] = program) -> str:
            environment = os.environ | {"TF_WHERE_SIMD": target}
            return subprocess.check_output([*program, str(count)], env=environment, text=True)

        targets = [each for each in _TARGETS if each in run(each, 0)]
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            for output in pool.map(run, targets, [seeds // share] * len(targets)):
                print(f"{sanitizers}: {output}", end="", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
