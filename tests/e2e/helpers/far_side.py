"""What host= leaves on the other machine, which in the tests is this one."""

import subprocess
from contextlib import suppress
from pathlib import Path

from harness import PROGRAM, descendants, wait_until


def kept_files():
    """What has been sent and kept, with what tells whether a file was written again."""
    files = Path(".cache/remote-v1").glob("[!.]*/**/*")
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files if file.is_file()}


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def wait_until_gone(processes):
    wait_until(lambda: not any(map(is_running, processes)))
    # The supervisor removes its folder last, once its workers have ended.
    wait_until(lambda: not list(Path(".cache/remote-v1").glob(".work-*")))


def save_model_that_hangs(at_call):
    """It hangs while the file `hold` exists, and has started a program that left its session."""
    Path("hold").touch()
    Path("model.py").write_text(f"""import os, subprocess, time
calls = []
def build():
    return forward
def forward(x):
    calls.append(1)
    if len(calls) == {at_call} and os.path.exists("{Path.cwd()}/hold"):
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("{Path.cwd()}/hangs", "w").close()
        time.sleep(600)
    return x - x.mean(0)
""")


def start_until_it_hangs(board, *arguments):
    """The process, and all others on both sides."""
    process = subprocess.Popen([PROGRAM, *map(str, arguments), "--json", "-"], stdout=subprocess.PIPE)
    wait_until(Path("hangs").exists)
    return process, [*descendants(process.pid), *descendants(board.pid)]
