"""Installs a wheel beside TensorFlow in a new environment, and uses it outside the checkout."""

import os
import subprocess
import sys
import tempfile
import venv
from importlib import metadata
from pathlib import Path

from tools.bazel import ROOT

_CHECK = """
import pathlib, sys, tf_where as tw
info = tw.build_info()
assert info["native"], info
assert pathlib.Path(info["library"]).is_relative_to(pathlib.Path(sys.prefix).resolve()), info
assert pathlib.Path(tw.__file__).with_name("py.typed").exists()
"""


def main(wheel: Path) -> None:
    """Exits with an error unless the wheel works and leaves the other packages alone."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

        def python(*arguments: str | Path) -> str:
            command = [Path(folder, "bin/python"), *arguments]
            return subprocess.check_output(command, cwd=folder, env=environment, text=True)

        def packages() -> set[str]:
            return set(python("-m", "pip", "list", "--format=freeze").split())

        name = metadata.packages_distributions()["tensorflow"][0]
        python("-m", "pip", "install", "--no-compile", f"{name}=={metadata.version(name)}")
        before = packages()
        python("-m", "pip", "install", wheel.resolve())
        if len(changed := packages() ^ before) != 1:
            sys.exit(f"The wheel changed more than itself: {sorted(changed)}")
        python("-c", _CHECK)
        print(python("-c", (ROOT / "examples/masked_attention.py").read_text()))
    print(f"{wheel.name} works outside the checkout.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
