"""Installs the package as a new user would, and uses it outside the checkout.

`python -m tools.check_install` tries two routes, each in an empty environment:

- The wheel in `dist`, beside the TensorFlow that it was built against.
- TensorFlow and a git URL in one command. pip then fetches another TensorFlow for the build.
"""

import os
import subprocess
import sys
import tempfile
import venv
from importlib import metadata
from pathlib import Path

from tools.bazel import ROOT

_CHECK = """
import importlib.metadata, pathlib, sys, tensorflow as tf, tf_where as tw
info = tw.build_info()
assert info["native"], info
assert pathlib.Path(info["library"]).is_relative_to(pathlib.Path(sys.prefix).resolve()), info
assert pathlib.Path(tw.__file__).with_name("py.typed").exists()
files = {each.name for each in importlib.metadata.files("tf-where")}
assert {"NOTICE", "_libtf_where.licences.txt"} <= files, files
pick = tf.function(lambda x: tw.boolean_mask(x, x > 1, size=1).values, jit_compile=True)
assert pick(tf.constant([1, 2])).numpy().tolist() == [2]
print(f"Built for TensorFlow {info['tensorflow']}, and native in {tf.__version__}.")
"""


class _Environment:
    """A new virtual environment."""

    def __init__(self, folder: Path) -> None:
        venv.create(folder, with_pip=True)
        self._folder = folder

    def python(self, *arguments: str | Path) -> str:
        variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        command = [self._folder / "bin/python", *arguments]
        return subprocess.check_output(command, cwd=self._folder, env=variables, text=True)

    def install(self, *requirements: str | Path) -> None:
        self.python("-m", "pip", "install", "--no-compile", *requirements)

    def packages(self) -> set[str]:
        return set(self.python("-m", "pip", "list", "--format=freeze").split())

    def check(self) -> None:
        print(self.python("-c", _CHECK), end="")
        print(self.python("-c", (ROOT / "examples/fused_transformer.py").read_text()))


def _check_one_command(environment: _Environment) -> None:
    with tempfile.TemporaryDirectory() as repository:
        # A repository of its own, so that uncommitted changes are checked too.
        subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
        git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
        git += ["-c", "user.name=check", "-c", "user.email=check@localhost"]
        for step in (["add", "--all"], ["commit", "--quiet", "--message=The working tree"]):
            subprocess.run([*git, *step], cwd=ROOT, check=True)
        environment.install("tensorflow", f"git+{Path(repository).as_uri()}")
    environment.check()


def _check_wheel(environment: _Environment) -> None:
    (wheel,) = (ROOT / "dist").glob("*.whl")
    name = metadata.packages_distributions()["tensorflow"][0]
    environment.install(f"{name}=={metadata.version(name)}")
    before = environment.packages()
    environment.install(wheel)
    if len(changed := environment.packages() ^ before) != 1:
        sys.exit(f"The wheel changed more than itself: {sorted(changed)}")
    environment.check()


if __name__ == "__main__":
    for route in (_check_wheel, _check_one_command):
        with tempfile.TemporaryDirectory() as place:
            route(_Environment(Path(place)))
