"""Runs the native tests under sanitizers, or on an emulated CPU: `python -m tools.sanitize -h`."""

import argparse
import concurrent.futures
import os
import platform
import subprocess
import sys
from pathlib import Path

from tools import arm, cuda, emulator, highway
from tools.bazel import ROOT

# Each build's flags, and the share of the seeds that it gets. The last is as in the library.
_BUILDS = {
    "address": (["-O1", "-fsanitize=address,undefined"], 1),
    "thread": (["-O1", "-fsanitize=thread"], 4),
    "optimized": (["-O3", "-DNDEBUG"], 1),
}
_TARGETS = ("baseline", "avx2", "avx512")
# That check keeps each lambda of an unrolled loop in memory, and slows the build fourfold.
_FOR_SIMD = ["-fno-sanitize-address-use-after-scope"]


def _build(name: str, compiler: list[str] | None = None, has_avx512: bool = True) -> Path:
    folder = ROOT / "build" / "sanitize" / (name if has_avx512 else f"{name}-avx2")
    folder.mkdir(parents=True, exist_ok=True)
    compiler = compiler or [os.environ.get("CXX", "g++"), *_BUILDS[name][0], "-pthread"]
    flags = ["-std=c++17", "-g1", "-fno-sanitize-recover=all", "-fno-strict-aliasing"]
    flags += [f"-I{ROOT}", f"-isystem{highway.include_dir()}", f"-isystem{cuda.include_dir()}"]
    flags += [] if has_avx512 else ["-DHWY_BROKEN_TARGETS=HWY_AVX3"]
    patterns = ("tf_ops/*/cpu/*.cc", "tf_ops/*/cuda/*.cu", "tests/native/*.cc", "tests/*/*_test.cc")
    sources = [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    headers = [*ROOT.glob("tf_ops/**/*.h"), *ROOT.glob("tests/native/*.h"), Path(__file__)]
    headers_changed = max(path.stat().st_mtime for path in headers)

    def compile_one(source: Path) -> Path:
        output = folder / f"{'_'.join(source.relative_to(ROOT).parts)}.o"
        changed = max(headers_changed, source.stat().st_mtime)
        if not output.exists() or output.stat().st_mtime <= changed:
            own = _FOR_SIMD if source.stem.endswith("_simd") else []
            subprocess.run(
                [*compiler, *flags, *own, "-x", "c++", "-c", source, "-o", output], check=True
            )
        return output

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    subprocess.run([*compiler, *objects, "-o", folder / "kernels_test"], check=True)
    return folder / "kernels_test"


def _run_here(seeds: int) -> None:
    """On every SIMD target of this CPU. The test suite covers the optimized build."""
    has_avx512 = "avx512" in Path("/proc/cpuinfo").read_text()
    for name in ("address", "thread"):
        # ThreadSanitizer cannot start under the widest address randomization.
        program = ["setarch", platform.machine(), "-R", str(_build(name, has_avx512=has_avx512))]

        def run(target: str, count: int, program: list[str] = program) -> str:
            environment = os.environ | {"TF_WHERE_SIMD": target}
            return subprocess.check_output([*program, str(count)], env=environment, text=True)

        targets = [each for each in _TARGETS if each in run(each, 0)]
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            for output in pool.map(run, targets, [seeds // _BUILDS[name][1]] * len(targets)):
                print(f"{name}: {output}", end="", flush=True)


def _run_emulated(seeds: int) -> None:
    """On AVX-512, whatever this CPU is."""
    emulator.prepare()
    programs = [_build(name) for name in _BUILDS]
    arguments = [[str(seeds // share), "--emulated"] for _, share in _BUILDS.values()]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, output in zip(_BUILDS, pool.map(emulator.run, programs, arguments), strict=True):
            print(f"{name}: {output}", end="", flush=True)
            if "avx512" not in output:
                sys.exit("The emulated CPU did not offer AVX-512.")


def _run_on_arm(seeds: int) -> None:
    """With NEON, whatever this CPU is."""
    arm.prepare()
    program = _build("aarch64", [arm.COMPILER, "-O2", "-static", "-pthread"])
    subprocess.run([arm.EMULATOR, program, str(seeds)], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int)
    emulated = {"avx512": _run_emulated, "aarch64": _run_on_arm}
    parser.add_argument("--emulate", choices=emulated, help="run on an emulated CPU")
    options = parser.parse_args()
    emulated.get(options.emulate, _run_here)(options.seeds)
