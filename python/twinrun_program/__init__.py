"""Finds and starts the twinrun program, which a wheel installs in this package.

The package is separate from `twinrun` so that the command starts without importing NumPy.
"""

from __future__ import annotations

import os
import signal
import sys


def own_program() -> str | None:
    """The path of the program that the wheel installed, or else of the one built in this checkout."""
    here = os.path.dirname(os.path.realpath(__file__))
    places = (os.path.join(here, folder, "bin/twinrun") for folder in ("", "../../build"))
    return next((os.path.normpath(path) for path in places if os.path.exists(path)), None)


def main() -> None:
    program = own_program()
    if program is None:
        print("twinrun: the program is not built. Run scripts/build", file=sys.stderr)
        sys.exit(2)
    # Look for runtimes in the environment that twinrun is installed in, even if that environment is not active.
    os.environ.setdefault("TWINRUN_PYTHON", sys.executable)
    # Python ignores these signals, and every program that twinrun starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["twinrun", *sys.argv[1:]])
