"""Holds what the build offers against a list in released/, which has one fact on each line.

A list holds only what the manual has shown. At a release, this adds what is new of that, and takes nothing out:

    TWINRUN_RELEASE=1 scripts/test -k released
"""

import os
import re
from functools import cache
from pathlib import Path

from harness import ROOT

RELEASED = Path(__file__).parents[1] / "released"
# The folders that make_released.py has written, one for each release.
RELEASES = sorted(RELEASED.glob("[0-9]*"))
# A line with this word says what a caller must give. Such a line may go, and only a new subject may gain one.
REQUIRES = " requires "


# The pages for those who work on twinrun promise nothing.
NOT_FOR_USERS = ("architecture.md", "building.md")


def _words(text):
    return set(re.findall(r"[A-Za-z]\w*", text.replace("--", " ").replace("-", "_")))


@cache
def _shown_words():
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name not in NOT_FOR_USERS)]
    return _words(" ".join(code for page in pages for code in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.S)))


def is_shown(names):
    """Whether the manual has each of these as code. A flag and its keyword in Python count as one name."""
    return _words(names) <= _shown_words()


def hold(name, facts, names_in, implied=()):
    """A fact starts with its subject, in one word. `names_in` gives the part of a fact that the manual must show.
    `implied` are facts that are true too, but not worth storing."""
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
        shown = {fact for fact in facts if is_shown(names_in(fact))}
        file.write_text("".join(f"{line}\n" for line in sorted(stored | shown)))
