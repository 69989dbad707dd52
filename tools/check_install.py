"""Installs the package as a new user would, and uses it outside the checkout.

`python -m tools.check_install` tries both ends of what the package accepts, each in an empty
environment:

- The oldest Python, NumPy and ml_dtypes, and the wheel in `dist`.
- The newest Python, with TensorFlow and a git URL in one command, and whatever pip picks for them.
  pip then fetches another TensorFlow for the build.
"""

import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from tools import build_library, conda_forge
from tools.bazel import ROOT

# TensorFlow 2.22 has wheels for these and all between them.
_OLDEST_PYTHON, _NEWEST_PYTHON = "3.10", "3.14"
# They pass scalars and arrays of every dtype, which is where NumPy and ml_dtypes differ.
_TESTS = "tests/select/test_operands.py", "tests/together/test_argument_forms.py"
_CHECK = """
import importlib.metadata, pathlib, sys, ml_dtypes, numpy, tensorflow as tf, tf_where as tw
info = tw.build_info()
assert info["native"], info
assert pathlib.Path(info["library"]).is_relative_to(pathlib.Path(sys.prefix).resolve()), info
assert pathlib.Path(tw.__file__).with_name("py.typed").exists()
files = {each.name for each in importlib.metadata.files("tf-where")}
assert {"NOTICE", "_libtf_where.licences.txt"} <= files, files
pick = tf.function(lambda x: tw.boolean_mask(x, x > 1, size=1).values, jit_compile=True)
assert pick(tf.constant([1, 2])).numpy().tolist() == [2]
print(f"Built for TensorFlow {info['tensorflow']}, and native in {tf.__version__}.")
print("Python", sys.version.split()[0], "NumPy", numpy.__version__)
print("ml_dtypes", ml_dtypes.__version__)
"""


class _Environment:
    """A new virtual environment."""

    def __init__(self, folder: Path, version: str) -> None:
        if (prefix := conda_forge.install(f"python-{version}", [f"python={version}"])) is None:
            sys.exit(f"Python {version} comes from conda-forge. Install micromamba or conda.")
        subprocess.run([prefix / "bin/python", "-m", "venv", folder], check=True)
        self._folder = folder

    def python(self, *arguments: str | Path) -> str:
        variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        command = [self._folder / "bin/python", *arguments]
        try:
            return subprocess.check_output(command, cwd=self._folder, env=variables, text=True)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{error.output}\n{error}")

    def install(self, *requirements: str | Path) -> None:
        self.python("-m", "pip", "install", "--no-compile", *requirements)

    def packages(self) -> set[str]:
        return set(self.python("-m", "pip", "list", "--format=freeze").split())

    def check(self) -> None:
        print(self.python("-c", _CHECK), end="")
        print(self.python("-c", (ROOT / "examples/fused_transformer.py").read_text()))
        self.install("--quiet", "hypothesis", "pytest")
        options = f"--override-ini=pythonpath={ROOT}", "--tb=short", "-p", "no:cacheprovider"
        print(self.python("-m", "pytest", "-q", *options, *(ROOT / each for each in _TESTS)))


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
    oldest = (each.partition(",")[0].replace(">=", "==") for each in build_library.requirements())
    environment.install(f"{name}=={metadata.version(name)}", *oldest)
    before = environment.packages()
    environment.install(wheel)
    if len(changed := environment.packages() ^ before) != 1:
        sys.exit(f"The wheel changed more than itself: {sorted(changed)}")
    environment.check()


if __name__ == "__main__":
    for route, version in (_check_wheel, _OLDEST_PYTHON), (_check_one_command, _NEWEST_PYTHON):
        with tempfile.TemporaryDirectory() as place:
            route(_Environment(Path(place), version))
