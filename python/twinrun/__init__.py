"""Tells whether a deployed model still gives the answers of the original; if not, where and why."""

from twinrun import testing
from twinrun.accuracy import eval, quantize
from twinrun.detections import boxes, score
from twinrun.jobs import backends, bisect, compare, diff, fix, inspect, locate, run
from twinrun.options import Options
from twinrun.programs import apps, watch
from twinrun.results import BackendError, Cause, Comparison, Culprit, InputError, Layer, Result, Source, TwinrunError
from twinrun.speed import bench
from twinrun.suites import cache, report, selftest, suite
from twinrun.workers.trees import WithLayers
from twinrun_watch.marks import mark_input, mark_output

__all__ = [
    "BackendError",
    "Cause",
    "Comparison",
    "Culprit",
    "InputError",
    "Layer",
    "Options",
    "Result",
    "Source",
    "TwinrunError",
    "WithLayers",
    "apps",
    "backends",
    "bench",
    "bisect",
    "boxes",
    "cache",
    "compare",
    "diff",
    "eval",
    "fix",
    "inspect",
    "locate",
    "mark_input",
    "mark_output",
    "quantize",
    "report",
    "run",
    "score",
    "selftest",
    "suite",
    "testing",
    "watch",
]
