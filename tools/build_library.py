"""Builds the op library into a folder: `python -m tools.build_library [FOLDER [PACKAGE]]`.

PACKAGE is the Bazel package whose library is wanted, if it is not the root's.
"""

import functools
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from tools import bazel, cuda, highway

_LIBRARY, _MANIFEST = "_libtf_where.so", "_libtf_where.json"
# Where Bazel's compiler finds TensorFlow's headers, under the output base.
_INCLUDE = "external/tensorflow/include/"


def _python() -> str:
    return os.environ.get("TF_WHERE_PYTHON") or sys.executable


def _outside_isolation() -> dict[str, str]:
    """The environment without the two variables by which pip hides the user's packages."""
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}


def requirements() -> list[str]:
    """The package's own, within which TensorFlow can be imported."""
    lines = (bazel.ROOT / "requirements.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


@functools.cache
def user_has_tensorflow() -> bool:
    """Whether the interpreter being installed into has a TensorFlow to build against.

    One beside too new a NumPy does not count: pip replaces that only after the build.
    """
    command, environment = [_python(), "-c", "import tensorflow"], _outside_isolation()
    return not subprocess.run(command, env=environment, capture_output=True, check=False).returncode


def _describe_headers(built: Path, output_base: Path) -> dict[str, object]:
    """The headers of TensorFlow that the compiler read, and their fingerprint."""
    listings = " ".join(path.read_text() for path in (built / "tf_ops").rglob("*.d"))
    # A listing that an earlier build left behind may name a header that is gone.
    named = set(re.findall(rf"{_INCLUDE}(\S+)", listings))
    headers = sorted(name for name in named if (output_base / _INCLUDE / name).exists())
    if not headers:
        sys.exit(f"The compiler left no list of the headers that it read under {built}.")
    fingerprint = runpy.run_path(str(bazel.ROOT / "python/tf_where/_core/_headers.py"))[
        "fingerprint"
    ]
    return {"fingerprint": fingerprint(output_base / _INCLUDE, headers), "headers": headers}


def build(folder: Path, package: str = "") -> None:
    """Builds against the user's TensorFlow, or else against the one that pip fetched."""
    isolated = os.environ.get("PYTHONPATH", "")
    search_path = "" if not isolated or user_has_tensorflow() else isolated
    environment = _outside_isolation() | {"PYTHONPATH": search_path}
    headers = os.environ.get("TF_WHERE_HIGHWAY") or highway.include_dir(_python(), environment)
    flags = [
        f"--repo_env=TF_WHERE_HIGHWAY={headers}",
        f"--repo_env=TF_WHERE_PYTHON={_python()}",
        f"--repo_env=TF_WHERE_PYTHONPATH={search_path}",
        "--repo_env=PYTHONNOUSERSITE=",
    ]
    if cache := os.environ.get("TF_WHERE_BUILD_CACHE"):
        flags.append(f"--disk_cache={cache}")
    if cuda.is_requested():
        flags.append(f"--repo_env=CUDA_HOME={cuda.home()}")
    bazel.run("build", *flags, f"//{package}:{_LIBRARY}", f"//:{_MANIFEST}")
    built, output_base = (
        Path(bazel.run("info", *flags, key, capture=True).strip())
        for key in ("bazel-bin", "output_base")
    )
    manifest = json.loads((built / _MANIFEST).read_text()) | _describe_headers(built, output_base)
    folder.mkdir(parents=True, exist_ok=True)
    # A new file, because writing into a loaded library crashes the process that has it.
    (folder / _LIBRARY).unlink(missing_ok=True)
    shutil.copyfile(built / package / _LIBRARY, folder / _LIBRARY)
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=0))
    # The licences of the code that the library takes from TensorFlow's headers. See NOTICE.
    notices = (output_base / _INCLUDE).resolve().with_name("THIRD_PARTY_NOTICES.txt")
    shutil.copyfile(notices, folder / "_libtf_where.licences.txt")


if __name__ == "__main__":
    build(Path(sys.argv[1]) if sys.argv[1:] else bazel.ROOT / "python" / "tf_where", *sys.argv[2:3])
