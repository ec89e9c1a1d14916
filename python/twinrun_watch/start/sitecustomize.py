"""Python runs this as a watched program starts, since twinrun has put its folder on PYTHONPATH."""

from __future__ import annotations

import importlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    # The program finds its own modules as it would unwatched, and its own twinrun too.
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]
    sys.path.insert(0, os.path.dirname(os.path.dirname(here)))
    try:
        importlib.import_module("twinrun_watch").install()
    finally:
        del sys.path[0]
    own = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        sys.modules["sitecustomize"] = own
        if error.name != "sitecustomize":
            raise


_start()
