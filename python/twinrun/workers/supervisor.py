"""The first code that runs on another machine: it starts a worker there, and cleans up after it.

It does there what workers/guard does here. src/runtime/remote.cpp sends it on standard input, before any file of
twinrun's is there, so it imports only the standard library.
"""

from __future__ import annotations

import ctypes
import fcntl
import importlib.util
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

FOLDER_VERSION = 1
# Whatever the login scripts print comes before this.
READY = b"\ntwinrun is ready\n"
STATUS_OVER_MEMORY = 250
MEMORY_POLL_MS = 20
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
START = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    "from twinrun.workers.remote import main; main(*sys.argv[1:])"
)


def _cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TWINRUN_CACHE") or caches / "twinrun", f"remote-v{FOLDER_VERSION}").absolute()


def _locked(path: Path, flags: int = 0) -> IO[str]:
    """Opens the file, which is locked until it is closed or the process ends in any way."""
    file = open(path, "a", encoding="utf-8")  # noqa: SIM115 - the caller closes it
    fcntl.flock(file, fcntl.LOCK_EX | flags)
    return file


def _tidy(cache: Path) -> None:
    """Closes the cache to other users, and removes the folders of workers that were killed with their supervisors."""
    for path in [cache, *cache.parent.glob("compiled-v*")]:
        if path.stat().st_mode & 0o077:
            # Whoever has a folder open reaches its files whatever the mode above it is.
            for each in [*path.rglob("*"), path]:
                with suppress(FileNotFoundError):
                    each.chmod(0o700 if each.is_dir() else 0o600)
    for folder in cache.glob(".work-*"):
        with suppress(OSError), _locked(folder / "lock", fcntl.LOCK_NB):
            shutil.rmtree(folder)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            # The file reads "PID (NAME) STATE PARENT ...", and NAME may contain parentheses.
            parent = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found.extend(children.get(pid, []))
    return found[1:]


def _peak_bytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_bytes().split(b"VmHWM:")[1].split()[0])
    return 0


def _end_descendants() -> None:
    while found := _descendants():
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.wait()


def _run_worker(folder: Path, name: str, memory_bytes: int) -> int:
    """Returns the status to exit with, once the worker has ended, the connection has, or a signal has come."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    # The worker gets the connection under other numbers, so that nothing it prints can mix with its messages.
    ends = [os.dup(0), os.dup(1)]
    worker = subprocess.Popen(
        [sys.executable, "-uB", "-Xutf8", "-c", START, str(folder), name, *map(str, ends)],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        pass_fds=ends,
        env={**os.environ, "TMPDIR": str(folder)},
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL)),
    )
    os.write(1, READY)
    # A hang-up shows without reading, so it ends a worker that is stuck in its runtime too.
    watched = select.poll()
    for descriptor, events in ((0, select.POLLRDHUP), (1, 0), (signals, select.POLLIN)):
        watched.register(descriptor, events)
    while worker.poll() is None:
        if memory_bytes and sum(map(_peak_bytes, _descendants())) > memory_bytes:
            return STATUS_OVER_MEMORY
        for descriptor, _ in watched.poll(MEMORY_POLL_MS if memory_bytes else None):
            if descriptor != signals or os.read(signals, 1)[0] != signal.SIGCHLD:
                return 128 + signal.SIGKILL
    return worker.returncode if worker.returncode >= 0 else 128 - worker.returncode


def supervise(sources: dict[str, str], worker: str, memory_bytes: int) -> None:
    """`sources` holds the text of each file by its path from the workers' folder."""
    if sys.platform != "linux" or sys.byteorder != "little":
        sys.exit(f"twinrun needs little-endian Linux, and this is {sys.byteorder}-endian {sys.platform}")
    if importlib.util.find_spec("numpy") is None:
        sys.exit(f"{sys.executable} has no NumPy. Install it there, or name another interpreter with python=")
    # Models are private, and so is whatever a runtime makes of them.
    os.umask(0o077)
    cache, folder = _cache_folder(), None
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Another supervisor must not see the new folder before it is locked.
        with _locked(cache / ".lock"):
            _tidy(cache)
            folder = Path(tempfile.mkdtemp(prefix=".work-", dir=cache))
            in_use = _locked(folder / "lock")
        (folder / "twinrun/workers").mkdir(parents=True)
        (folder / "twinrun/__init__.py").touch()
        for name, text in sources.items():
            (folder / "twinrun/workers" / name).write_text(text, encoding="utf-8")
    except OSError as error:
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)
        sys.exit(f"cannot write in {cache}: {error.strerror}. Make room, or set TWINRUN_CACHE there")
    try:
        sys.exit(_run_worker(folder, worker, memory_bytes))
    finally:
        _end_descendants()
        in_use.close()
        shutil.rmtree(folder, ignore_errors=True)
