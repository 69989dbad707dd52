"""Finds Debian's compiler and emulator for aarch64."""

import os
import shutil
import subprocess
import sys

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
_INSTALL = ["apt-get", "install", "--yes", "--quiet", "--no-install-recommends"]
_PACKAGES = {COMPILER: "g++-aarch64-linux-gnu", EMULATOR: "qemu-user"}


def prepare() -> None:
    """Installs what is missing if this is root, or else exits and says what to install."""
    missing = [package for program, package in _PACKAGES.items() if not shutil.which(program)]
    if not missing:
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"The tests for Arm need Debian's packages. Run: apt install {' '.join(missing)}")
    subprocess.run(["apt-get", "update", "--quiet"], check=True)
    subprocess.run([*_INSTALL, *missing], check=True)
