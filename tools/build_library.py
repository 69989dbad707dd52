"""Builds the op library into a package folder: `python -m tools.build_library [FOLDER]`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools import bazel, cuda, highway

_OUTPUTS = ("_libtf_where.so", "_libtf_where.json")
_HAS_TENSORFLOW = "import importlib.util as u; raise SystemExit(u.find_spec('tensorflow') is None)"


def _python() -> str:
    return os.environ.get("TF_WHERE_PYTHON") or sys.executable


def _outside_isolation() -> dict[str, str]:
    """The environment without the two variables by which pip hides the user's packages."""
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}


def user_has_tensorflow() -> bool:
    """Whether the interpreter being installed into has a TensorFlow to build against."""
    command = [_python(), "-c", _HAS_TENSORFLOW]
    return subprocess.run(command, env=_outside_isolation(), check=False).returncode == 0


def build(folder: Path) -> None:
    """Builds against the user's TensorFlow, or else against the one that pip fetched."""
    search_path = "" if user_has_tensorflow() else os.environ.get("PYTHONPATH", "")
    environment = _outside_isolation() | {"PYTHONPATH": search_path}
    headers = os.environ.get("TF_WHERE_HIGHWAY") or highway.include_dir(_python(), environment)
    flags = [
        f"--repo_env=TF_WHERE_HIGHWAY={headers}",
        f"--repo_env=TF_WHERE_PYTHON={_python()}",
        f"--repo_env=TF_WHERE_PYTHONPATH={search_path}",
        "--repo_env=PYTHONNOUSERSITE=",
    ]
    if cuda.is_requested():
        flags.append(f"--repo_env=CUDA_HOME={cuda.home()}")
    bazel.run("build", *flags, *(f"//:{name}" for name in _OUTPUTS))
    built = Path(bazel.run("info", *flags, "bazel-bin", capture=True).strip())
    folder.mkdir(parents=True, exist_ok=True)
    for name in _OUTPUTS:
        # A new file, because writing into a loaded library crashes the process that has it.
        (folder / name).unlink(missing_ok=True)
        shutil.copyfile(built / name, folder / name)


if __name__ == "__main__":
    build(Path(sys.argv[1]) if sys.argv[1:] else bazel.ROOT / "python" / "tf_where")
