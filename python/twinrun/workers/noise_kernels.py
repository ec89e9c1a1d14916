"""The compiled loops of the noise model, which are ten times as fast as NumPy's. Another machine has none."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from pathlib import Path

import numpy as np

from twinrun.workers.wire import Array

LIBRARY = Path(__file__).parents[3] / "noise-kernels.so"


@lru_cache(maxsize=None)
def _library() -> ctypes.CDLL | None:
    return ctypes.CDLL(str(LIBRARY)) if LIBRARY.is_file() else None


def apply(kernel: str, values: Array, numbers: list[float], out: Array | None) -> Array | None:
    """None if it cannot take the values. workers/common/noise_library.cpp says what each kernel's numbers are."""
    library = _library()
    if library is None or values.dtype != np.float32 or values.size == 0:
        return None
    values = np.ascontiguousarray(values)
    out = np.empty_like(values) if out is None else out
    getattr(library, f"twinrun_{kernel}")(
        ctypes.c_void_p(values.ctypes.data),
        ctypes.c_size_t(values.size),
        (ctypes.c_double * len(numbers))(*numbers),
        ctypes.c_void_p(out.ctypes.data),
    )
    return out
