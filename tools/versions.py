"""Builds and tests against each supported TensorFlow, in environments of their own.

`python -m tools.versions [VERSION...] [-- PYTEST ARGUMENTS]`. With `--fallback`, it checks instead
that the current build warns under an older TensorFlow, and runs on stock ops there.
"""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from tools import build_library, suites
from tools.bazel import ROOT

VERSIONS = ("2.22", "2.21", "2.20")

_FALLBACK = """
import warnings, tensorflow as tf
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import tf_where as tw
(warning,) = (str(each.message) for each in caught if "tf_where" in str(each.message))
info = tw.build_info()
assert not info["native"] and info["tensorflow"] in warning and tf.__version__ in warning, warning
x = tf.Variable([2.0, 0.0, 2.0])
with tf.GradientTape() as tape:
    y = tw.apply_where(x, tw.where_v2(x, x, 0), tf.math.log)
assert tape.gradient(y, x).numpy().tolist() == [0.5, 0, 0.5]
assert tw.unique(x).counts.numpy().tolist() == [1, 2]
print(warning)
"""


def _environment(version: str) -> Path:
    """The Python of an environment that has this TensorFlow and the test tools."""
    folder = ROOT / "build" / f"tensorflow-{version}"
    python = folder / "bin/python"
    if not (folder / ".complete").exists():
        venv.create(folder, with_pip=True)
        name = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
        packages = [f"{name}=={version}.*", *build_library.requirements(), "hypothesis", "pytest"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (folder / ".complete").touch()
    return python


def _passes(version: str, arguments: list[str]) -> bool:
    python = _environment(version)
    source = python.parent.parent / "source"
    shutil.rmtree(source, ignore_errors=True)
    package = shutil.copytree(ROOT / "python/tf_where", source / "tf_where")
    build = [str(python), "-m", "tools.build_library", str(package)]
    is_built = subprocess.run(build, cwd=ROOT, check=False).returncode == 0
    return is_built and suites.all_pass(python, package, arguments)


def main(arguments: list[str]) -> None:
    """The command line."""
    if arguments == ["--fallback"]:
        environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
        subprocess.run([_environment(VERSIONS[1]), "-c", _FALLBACK], env=environment, check=True)
        return
    split = arguments.index("--") if "--" in arguments else len(arguments)
    failed = [v for v in arguments[:split] or VERSIONS if not _passes(v, arguments[split + 1 :])]
    sys.exit(f"Failed on TensorFlow {', '.join(failed)}." if failed else None)


if __name__ == "__main__":
    main(sys.argv[1:])
