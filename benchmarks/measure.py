"""Wall time and peak memory of whole commands."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build/benchmark"


@dataclass
class Job:
    """Commands that run one after another. The last must end with `status`, and the others with 0."""

    name: str
    commands: Sequence[Sequence[str | Path]]
    folder: Path
    status: int = 0

    def run(self, watch_memory: bool = False, period_s: float = 0.01) -> float:
        """Returns the peak in MB, or zero if it is not watched: watching takes time from the job."""
        peak = 0.0
        for command in self.commands:
            with open(self.folder / "log.txt", "wb") as log:
                process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
            while watch_memory and process.poll() is None:
                start = time.perf_counter()
                peak = max(peak, _tree_megabytes(process.pid))
                # Reading the maps of a large process is slow, and holds up its page faults.
                time.sleep(max(period_s, 4 * (time.perf_counter() - start)))
            if process.wait() != (self.status if command is self.commands[-1] else 0):
                raise RuntimeError(f"{self.name} ended with status {process.returncode}; see {self.folder}/log.txt")
        return peak


def twinrun(arguments: str, status: int = 0) -> Job:
    return Job(f"twinrun {arguments}", [[ROOT / "build/bin/twinrun", *arguments.split()]], FOLDER, status)


def _tree_megabytes(pid: int) -> float:
    """Of a process and all its descendants. Pages that they share are counted once."""
    total = 0.0
    with suppress(OSError, StopIteration):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text(encoding="ascii").splitlines()
        total += next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                total += sum(_tree_megabytes(int(child)) for child in (thread / "children").read_text().split())
    return total


def timed(job: Job, rounds: int = 5) -> float:
    """The median, in seconds."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        job.run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(peer: Job, ours: Sequence[tuple[Job, float]], rounds: int) -> None:
    """Times the jobs in turn, so that drift of the machine hits all alike. Each of ours comes with its target."""
    jobs = [peer, *(job for job, _ in ours)]
    times: dict[str, list[float]] = {job.name: [] for job in jobs}
    for _ in range(rounds):
        for job in jobs:
            times[job.name].append(timed(job, 1))
    for job, target in [(peer, 0), *ours]:
        own = times[job.name]
        line = f"  {job.name[:58]:60}{statistics.median(own):6.2f} s ({min(own):.2f} to {max(own):.2f})"
        speed = statistics.median(times[peer.name]) / statistics.median(own)
        if target >= 1:
            line += f"  {speed:.1f} x faster (target: {target:g})"
        elif target:
            line += f"  {1 / speed:.2f} x the time (target: {1 / target:g})"
        print(line, flush=True)


def run_parts(parts: Sequence[Callable[[], None]]) -> None:
    """Those that the command line names, or else all."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        print(name, flush=True)
        by_name[name]()
