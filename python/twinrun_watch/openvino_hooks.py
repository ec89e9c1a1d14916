"""OpenVINO's package calls its C++ library, which workers/watch has hooks for."""

from __future__ import annotations

from typing import Any

# Set in a process that has loaded those hooks late. One that was started with them finds new libraries by itself.
library: Any = None


def watch(_: Any) -> None:
    if library is not None:
        library.twinrun_watch_scan()
