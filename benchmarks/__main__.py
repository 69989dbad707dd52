"""Runs benchmark suites. Writes each one's page to a folder, and prints it with its targets."""

import argparse
import importlib
import sys
import time
import traceback
from pathlib import Path

from benchmarks.common import libraries, report, rivals, tables, workers
from benchmarks.common.libraries import tw

# Each module here is the suite of one family, and has a function `run`.
_SUITES = [path.stem for path in Path(__file__).parent.glob("[!_]*.py")]
# These end the workers that the others share, so they run last.
_IN_THE_HUB = (
    "embeddings",
    "experts",
    "generation",
    "language_models",
    "pretrained",
    "quantized",
    "serving",
    "static_shapes",
)


def _run(name: str, folder: Path, simd: str) -> None:
    workers.versions.clear()
    results = importlib.import_module(f"benchmarks.{name}").run(folder)
    if libraries.versions().keys() != {"NumPy"}:
        raise RuntimeError("The suite used a rival's library outside that rival's process.")
    text, path = report.page(name, results, simd, workers.versions), folder / f"{name}.md"
    path.write_text(text)
    print(f"\n{text}\nWrote {path}. Its targets:\n\n{tables.targets_table(results.targets)}\n")


def main() -> None:
    """The command line."""
    suites = sorted(_SUITES, key=lambda name: (name in _IN_THE_HUB, name))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("build/results"), help="the folder")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}")
    info = workers.run(rivals.OURS, lambda: dict(tw.build_info()))
    if not info["native"]:
        sys.exit(f"Nothing to measure: {info['reason']}.")

    options.out.mkdir(parents=True, exist_ok=True)
    seconds, failed = {}, []
    for name in options.suites or suites:
        print(f"Running {name}", flush=True)
        start = time.perf_counter()
        try:
            _run(name, options.out, str(info["simd"]))
        except Exception:
            traceback.print_exc()
            failed.append(name)
        workers.close(but=() if name in failed else rivals.COMMON)
        seconds[name] = time.perf_counter() - start
        print(f"{name} took {seconds[name]:.0f} s", flush=True)
    seconds["all"] = sum(seconds.values())
    print("\n" + tables.table(["suite", "seconds"], ([k, f"{v:.0f}"] for k, v in seconds.items())))
    if failed:
        sys.exit(f"Failed, and wrote no page: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
