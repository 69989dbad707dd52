"""Runs benchmark suites, prints their tables and writes them to a folder."""

import argparse
import importlib
import sys
from pathlib import Path

# Each module here is the suite of one family, and has a function `run`.
_SUITES = sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py"))


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(_SUITES)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("build/results"), help="the folder")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(_SUITES):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}")

    # Imported late, so that --help does not wait for TensorFlow.
    info = importlib.import_module("tf_where").build_info()
    if not info["native"]:
        sys.exit(f"Nothing to measure: {info['reason']}.")
    tensorflow = importlib.import_module("tensorflow")
    tensorflow.config.set_visible_devices([], "GPU")
    tensorflow.get_logger().setLevel("ERROR")  # Each rival is a new trace, which it warns of.

    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.suites or _SUITES:
        text = importlib.import_module(f"benchmarks.{name}").run(options.out)
        path = options.out / f"{name}.md"
        path.write_text(f"{text}\n")
        print(f"\n{text}\n\nWrote {path}")


if __name__ == "__main__":
    main()
