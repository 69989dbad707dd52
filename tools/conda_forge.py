"""Installs build programs from conda-forge into the user's cache."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_INSTALLERS = ("micromamba", "mamba", "conda")


def cache_dir() -> Path:
    """Where installed programs and Bazel's outputs are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf_where"


def install(name: str, packages: Sequence[str]) -> Path | None:
    """Returns the prefix `name` with `packages` in it, or None if nothing can install them."""
    prefix = cache_dir() / name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    installer = next(filter(None, map(shutil.which, _INSTALLERS)), None)
    if installer is None:
        return None
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)  # Left by an interrupted run.
            print(f"Installing {' '.join(packages)} into {prefix}", file=sys.stderr)
            channel = ["--override-channels", "--channel", "conda-forge"]
            command = [installer, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel]
            if subprocess.run([*command, *packages], stdout=sys.stderr, check=False).returncode:
                sys.exit(f"{installer} could not install {' '.join(packages)} from conda-forge.")
            complete.touch()
    return prefix
