"""Runs programs on an emulated CPU that has AVX-512, for machines that lack it.

Of Debian's emulators, only Bochs has those instructions, and it emulates a whole PC. So each run
boots Linux from a CD image, with the programs in its RAM disk. The PC has no network.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import conda_forge

_PACKAGES = "bochs bochs-term bochsbios vgabios busybox cpio isolinux syslinux-common xorriso"
_BOOT_FILES = ("/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32")

_KERNEL_OPTIONS = (
    "console=ttyS0,115200 loglevel=0 mitigations=off cryptomgr.notests "
    # Bochs gets the compact form of saved registers wrong, and Linux would then turn AVX off.
    "clearcpuid=xsaves,xsavec,aperfmperf "
    # A panic ends the emulator. ThreadSanitizer needs addresses that are not random.
    "panic=-1 reboot=triple norandmaps"
)

# `ips` sets the clock. A faster one makes the BIOS wait longer for the CD, and a slower one spends
# more of the time on timer interrupts.
_MACHINE = """
cpu: model=corei7_skylake_x, ips=40000000, reset_on_triple_fault=0
memory: guest=2048, host=2048
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.txt
display_library: term
sound: driver=dummy
log: /dev/null
panic: action=fatal
"""

# Lazy binding saves registers in the compact form too.
_INIT = """#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
export LD_BIND_NOW=1
{command}
echo "exit status $?"
/bin/busybox sleep 1
/bin/busybox poweroff -f
"""


def _kernel() -> Path:
    """Debian's, unpacked into the cache. To install it would change how this machine boots."""
    folder = conda_forge.cache_dir() / "linux"
    if not (folder / "vmlinuz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        needs = subprocess.check_output(["apt-cache", "depends", "linux-image-cloud-amd64"])
        package = re.findall(r"linux-image-\d\S+", needs.decode())[0]
        with tempfile.TemporaryDirectory(dir=folder) as work:
            subprocess.run(["apt-get", "download", "--quiet", package], cwd=work, check=True)
            subprocess.run(["dpkg-deb", "--extract", *Path(work).glob("*.deb"), work], check=True)
            next(Path(work).glob("boot/vmlinuz*")).rename(folder / "vmlinuz")
    return folder / "vmlinuz"


def _write_ram_disk(path: Path, root: Path, program: Path, command: str) -> None:
    for folder in ("bin", "proc"):
        (root / folder).mkdir(parents=True)
    for source, name in ((shutil.which("busybox"), "busybox"), (program, "program")):
        copy = shutil.copy(str(source), root / "bin" / name)
        needs = subprocess.run(["ldd", copy], capture_output=True, text=True, check=False).stdout
        for library in re.findall(r"/\S+", needs):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    (root / "init").write_text(_INIT.format(command=command))
    (root / "init").chmod(0o755)
    names = "\n".join(str(each.relative_to(root)) for each in sorted(root.rglob("*")))
    archive = ["cpio", "--create", "--quiet", "--format=newc", f"--file={path}"]
    subprocess.run(archive, input=names, text=True, cwd=root, check=True)


def _write_cd(work: Path, program: Path, arguments: list[str]) -> None:
    cd = work / "cd"
    cd.mkdir()
    for source in (_kernel(), *_BOOT_FILES):
        shutil.copy(source, cd)
    _write_ram_disk(cd / "initrd", work / "root", program, shlex.join(["/bin/program", *arguments]))
    (cd / "isolinux.cfg").write_text(f"default /vmlinuz initrd=/initrd {_KERNEL_OPTIONS}\n")
    boot = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    command = ["xorriso", "-as", "mkisofs", *boot, "-o", "boot.iso", "cd"]
    subprocess.run(command, cwd=work, capture_output=True, check=True)


def prepare() -> None:
    """Fetches the kernel, or exits and says what to install. Call it before `run`."""
    tools = map(shutil.which, ("bochs", "busybox", "cpio", "xorriso"))
    if not all(tools) or not all(map(os.path.exists, _BOOT_FILES)):
        sys.exit(f"The emulator needs Debian's packages. Run: apt install {_PACKAGES}")
    _kernel()


def run(program: Path, arguments: list[str]) -> str:
    """Returns what the program printed, or exits if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        _write_cd(work, program, arguments)
        (work / "machine").write_text(_MACHINE)
        (work / "debugger").write_text("continue\n")  # Debian's build starts in its debugger.
        bochs = subprocess.run(
            ["bochs", "-q", "-f", "machine", "-rc", "debugger"],
            cwd=work,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,  # Its status is 1 even after a clean power-off.
        )
        console = work / "console.txt"
        output = console.read_text(errors="replace") if console.exists() else ""
    printed, passed, _ = output.partition("exit status 0\n")
    if not passed:
        sys.exit(f"{program} failed in the emulator:\n{output or bochs.stderr.decode()}")
    return printed
