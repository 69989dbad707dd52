"""Builds and runs the programs in tests/native under the compiler's sanitizers."""

import concurrent.futures
import os
import subprocess
import sys
from pathlib import Path

from tools import highway
from tools.bazel import ROOT


def build(name: str, sanitizers: str, cuda_include: Path | None = None) -> Path:
    """Links a test with the CPU kernels, and given CUDA's headers with the simulated GPU's."""
    folder = ROOT / "build" / "sanitize" / sanitizers.replace(",", "_")
    folder.mkdir(parents=True, exist_ok=True)
    compiler = [os.environ.get("CXX", "g++"), f"-fsanitize={sanitizers}", "-pthread"]
    flags = ["-std=c++17", "-O1", "-g1", "-fno-sanitize-recover=all", "-fno-strict-aliasing"]
    flags += [f"-I{ROOT}", f"-isystem{highway.include_dir()}"]
    sources = [ROOT / f"tests/native/{name}.cc", ROOT / "tests/native/highway_abort.cc"]
    sources += sorted(ROOT.glob("tf_ops/cpu/*.cc"))
    if cuda_include:
        flags.append(f"-isystem{cuda_include}")
        sources += sorted(ROOT.glob("tf_ops/cuda/*.cu"))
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
    subprocess.run([*compiler, *objects, "-o", folder / name], check=True)
    return folder / name


def run(program: Path, seeds: int) -> str:
    """Returns the program's output, or exits if it fails."""
    result = subprocess.run([program, str(seeds)], capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{program} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
