"""A long-lived process for each rival. All but the one that has the turn are stopped."""

import atexit
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped, unused-ignore]

from benchmarks.common import libraries

_T = TypeVar("_T")
_PR_SET_PDEATHSIG = 1
_ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
# glibc keeps freed memory, in huge pages. By default it returns large blocks to the system, and
# a rival whose results land on new pages spends most of each call in page faults.
_MALLOC = {"mmap_max": 0, "trim_threshold": 1 << 34, "top_pad": 1 << 26, "hugetlb": 1}
_TUNED = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in _MALLOC.items())}

# The interpreter that new workers start with.
python = sys.executable
# What new workers are told about GPUs.
_devices: Mapping[str, str] = _ON_THE_CPU
# The libraries that the workers have reported, since this was last cleared.
versions: dict[str, str] = {}


class _Worker:
    def __init__(self, name: str, environment: Mapping[str, str]) -> None:
        self._name = name
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [python, "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, **_devices, **environment},
            )

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        request = cloudpickle.dumps((function, arguments))
        self._process.send_signal(signal.SIGCONT)
        try:
            self._pipe.send_bytes(request)
            error, result, loaded = self._pipe.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            raise RuntimeError(f"The process of {self._name} ended with {status}.") from None
        # Thread pools spin for a while after their work, and would slow the next rival.
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if error:
            raise RuntimeError(f"{self._name} failed:\n{error}")
        versions.update(loaded)
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


_workers: dict[str, _Worker] = {}


def run(name: str, function: Callable[..., _T], *arguments: Any) -> _T:
    """Calls `function`, which may be a closure, in the process of `name`. Starts that if needed."""
    if name not in _workers:
        _workers[name] = _Worker(name, _TUNED)
    result: _T = _workers[name].run(function, *arguments)
    return result


def run_once(function: Callable[[], _T], **environment: str) -> _T:
    """Calls `function` in a new process, with glibc's default settings, and ends that."""
    worker = _Worker("a process for one call", environment)
    try:
        result: _T = worker.run(function)
    finally:
        worker.close()
    return result


@atexit.register
def close(but: Collection[str] = ()) -> None:
    """Ends the workers, except those that are named."""
    for name in _workers.keys() - set(but):
        _workers.pop(name).close()


@contextlib.contextmanager
def use_any_device() -> Iterator[None]:
    """Gives the rivals new processes, which see any GPU and take only the memory that they use."""
    global _devices
    close()
    _devices = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        yield
    finally:
        close()
        _devices = _ON_THE_CPU


def _serve(pipe: Connection) -> None:
    # A stopped process would not notice that its pipe has closed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # A group with a stopped member gets SIGHUP when the shell that started it exits.
    os.setpgid(0, 0)
    while True:
        request = pipe.recv_bytes()
        try:
            function, arguments = cloudpickle.loads(request)
            pipe.send((None, function(*arguments), libraries.versions()))
        except Exception:
            pipe.send((traceback.format_exc(), None, {}))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
