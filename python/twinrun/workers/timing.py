"""The loop in which the Python workers time a model's runs."""

from __future__ import annotations

import resource
import time
from collections.abc import Callable

import numpy as np

from twinrun.workers.wire import Request, Tensor, from_array


def time_runs(step: Callable[[], object], request: Request, own_process: bool) -> list[Tensor]:
    start = time.perf_counter()
    while time.perf_counter() - start < float(request.option("settle_s")):
        step()
    most_runs, most_s = int(request.option("runs")), float(request.option("most_s"))
    times: list[float] = []
    start = time.perf_counter()
    while len(times) < most_runs and (not times or time.perf_counter() - start < most_s):
        before = time.perf_counter()
        step()
        times.append(time.perf_counter() - before)
    wall = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 if own_process else 0
    return [
        from_array(name, np.array(values, np.float64))
        for name, values in (("runs_s", times), ("wall_s", [wall]), ("peak_bytes", [peak]))
    ]
