"""The loop in which the Python workers time a model's runs."""

from __future__ import annotations

import itertools
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from twinrun.workers.wire import Request, Tensor, from_array


def time_runs(steps: list[Callable[[], object]], request: Request, own_process: bool) -> list[Tensor]:
    """There is one step for each run that is to be in flight."""
    for step in steps:
        start = time.perf_counter()
        while time.perf_counter() - start < float(request.option("settle_s")):
            step()
    most_runs, most_s = int(request.option("runs")), float(request.option("most_s"))
    started = itertools.count()

    def loop(step: Callable[[], object]) -> list[float]:
        own: list[float] = []
        while next(started) < most_runs and (not own or time.perf_counter() - start < most_s):
            before = time.perf_counter()
            step()
            own.append(time.perf_counter() - before)
        return own

    start = time.perf_counter()
    with ThreadPoolExecutor(len(steps)) as threads:
        others = threads.map(loop, steps[1:])
        times = [*loop(steps[0]), *itertools.chain.from_iterable(others)]
    wall = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 if own_process else 0
    return [
        from_array(name, np.array(values, np.float64))
        for name, values in (("runs_s", times), ("wall_s", [wall]), ("peak_bytes", [peak]))
    ]
