"""Holds what the build offers against a list in released/, which has one fact on each line.

A list only grows. At a release, this adds what is new to each list, and takes nothing out:

    TWINRUN_RELEASE=1 scripts/test -k released
"""

import os
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "released"
# The folders that make_released.py has written, one for each release.
RELEASES = sorted(RELEASED.glob("[0-9]*"))
# A line with this word says what a caller must give. Such a line may go, and only a new subject may gain one.
REQUIRES = " requires "


def hold(name, facts, implied=()):
    """A fact starts with its subject, in one word. `implied` are facts that are true too, but not worth storing."""
    file, facts = RELEASED / name, set(facts)
    is_release = os.environ.get("TWINRUN_RELEASE") == "1"
    stored = set() if is_release and not file.exists() else set(file.read_text().splitlines())
    subjects = {line.split()[0] for line in stored}
    lost = sorted(line for line in stored - facts - set(implied) if REQUIRES not in line)
    demanded = sorted(line for line in facts - stored if REQUIRES in line and line.split()[0] in subjects)
    assert not lost, "released, and no longer true:\n" + "\n".join(lost)
    assert not demanded, "released programs do not give these:\n" + "\n".join(demanded)
    if is_release:
        file.parent.mkdir(exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in sorted(stored | facts)))
