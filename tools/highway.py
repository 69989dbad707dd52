"""Finds Highway's headers. TensorFlow's wheels have them only from 2.22 on."""

import re
import subprocess
import sys
from pathlib import Path

from tools import conda_forge

_OLDEST = (1, 3)
_SYSTEM_FOLDERS = (Path("/usr/local/include"), Path("/usr/include"))
_FIND_TENSORFLOW = "import importlib.util as u; print(u.find_spec('tensorflow').origin)"


def _is_usable(folder: Path) -> bool:
    headers = (folder / "hwy" / name for name in ("base.h", "highway.h"))
    text = "".join(header.read_text() for header in headers if header.exists())
    version = tuple(map(int, re.findall(r"#define HWY_M(?:AJ|IN)OR (\d+)", text)))
    return version >= _OLDEST


def include_dir(python: str = sys.executable, environment: dict[str, str] | None = None) -> Path:
    """The copy in the interpreter's TensorFlow, else the system's, else conda-forge's."""
    command = [python, "-c", _FIND_TENSORFLOW]
    found = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    in_wheel = Path(found.stdout.strip()).parent / "include/external/highway"
    if folder := next(filter(_is_usable, (in_wheel, *_SYSTEM_FOLDERS)), None):
        return folder
    prefix = conda_forge.install("highway-1.3", ["libhwy=1.3"])
    if prefix is None:
        sys.exit(
            "This TensorFlow has no Highway headers. Install Highway 1.3 or later (libhwy-dev), or "
            "micromamba so that the build can fetch it."
        )
    return prefix / "include"
