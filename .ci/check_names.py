"""Fails if two C++ files use one name for different things.

Two types of one name would be mixed by the linker without a word. The files of one folder are compiled as one unit, so
a name that is private to one of them must not be private to another too: calls could then pick the other overload.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import permutations
from pathlib import Path

from includes import INCLUDE_FOLDERS, ROOT, all_includes, source_files

# Each file there is a library of its own.
NOT_UNITED = {"plugins"}
TYPE = re.compile(r"(?:struct|class|union|enum(?: class)?) (\w+)\b(?!::|<|;)")
ANY_NAME = re.compile(
    r"(?!namespace|template|using namespace|using enum|using \w+::)[\w\[][^(=\n{]*?(?<!:)\b(\w+)(?:\(| [=:{]|;|\{)"
)


@cache
def top_level_lines(path: Path) -> list[tuple[tuple[str, ...], str]]:
    """Each line with the namespaces around it. clang-format starts whatever lies in a namespace at the margin."""
    scopes: list[str] = []
    lines = []
    for line in path.read_text(encoding="utf-8").splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif line[:1].strip():
            lines.append((tuple(scopes), line))
    return lines


@cache
def declared_in(path: Path, private: bool) -> set[str]:
    """The names that a file declares inside anonymous namespaces, or else those outside them."""
    lines = (line for scopes, line in top_level_lines(path) if all(scopes) != private)
    return {found[1] for line in lines if (found := ANY_NAME.match(line)) and not found[1].isupper()} - {"operator"}


def repeated_types(paths: list[Path]) -> Iterator[str]:
    files: dict[str, set[Path]] = defaultdict(set)
    for path in paths:
        for scopes, line in top_level_lines(path):
            if all(scopes) and (found := TYPE.match(line)):
                files["::".join([*scopes, found[1]])].add(path.relative_to(ROOT))
    for name, places in files.items():
        if len(places) > 1:
            yield f"{name} is defined in {' and '.join(sorted(map(str, places)))}. Rename one"


def shadowed_names(paths: list[Path]) -> Iterator[str]:
    sources = [path for path in paths if path.suffix == ".cpp" and path.parent.name not in NOT_UNITED]
    for path, other in permutations(sources, 2):
        if path.parent != other.parent:
            continue
        taken = declared_in(other, private=True) if path < other else set()
        used = set(re.findall(r"(?<![.\w])\w+(?=\()", other.read_text(encoding="utf-8")))
        taken = taken | used & set().union(*(declared_in(header, private=False) for header in all_includes(other)))
        for name in sorted(declared_in(path, private=True) & taken):
            yield f"{name} is private to {path.relative_to(ROOT)}, and {other.name} means another by it. Rename one"


def main() -> int:
    paths = source_files(INCLUDE_FOLDERS)
    problems = [*repeated_types(paths), *shadowed_names(paths)]
    print("\n".join(problems) or f"names: no clash in {len(paths)} files")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
