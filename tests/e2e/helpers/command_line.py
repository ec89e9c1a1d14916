"""The commands and their arguments, as the program's help lists them."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache

from harness import PROGRAM


@dataclass(frozen=True)
class Argument:
    names: tuple[str, ...]  # The long form comes last.
    takes_value: bool
    is_required: bool
    help: str

    @property
    def name(self):
        return self.names[-1]

    @property
    def is_flag(self):
        return self.name.startswith("-")


def _entries(*command):
    """Each entry of the help, as its left column and its description."""
    text = subprocess.run([PROGRAM, *command, "--help"], capture_output=True, text=True, check=True).stdout
    column = len(re.search(r"^.*--help +", text, re.MULTILINE)[0])
    # An entry goes on in indented lines. One with too wide a left column has all its description there.
    for first, rest in re.findall(
        rf"^( {{2,10}}\S.*)((?:\n {{{column}}}.*)*)", text.partition("Examples:")[0], re.MULTILINE
    ):
        width = len(first) if first.endswith(" ") else column
        yield first[:width].strip(), " ".join((first[width:] + rest).split())


@cache
def commands():
    return [left for left, _ in _entries() if not left.startswith("-")]


@cache
def arguments(*command):
    found = []
    for left, description in _entries(*command):
        names, rest = re.fullmatch(r"((?:-\w, +)?\S+) ?(.*)", left).groups()
        value = rest.removesuffix("REQUIRED").strip()
        found.append(Argument(tuple(re.split(", +", names)), bool(value), rest.endswith("REQUIRED"), description))
    return found


def flags(command):
    return {each.name: each for each in arguments(command) if each.is_flag}
