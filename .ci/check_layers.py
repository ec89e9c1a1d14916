"""Fails if a folder uses one that does not lie below it, or if two folders use each other.

The layers are the twinrun_layer lines of src/CMakeLists.txt. Without an argument this checks the includes. With the
folder of a build it checks the calls between the libraries, since a public header declares jobs that no lower layer may
call.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from includes import ROOT, direct_includes, source_files

LARGEST_SHARE = 0.2


def read_layers() -> dict[str, set[str]]:
    """For each layer, itself and all that it may use. A layer can name only those before it, so there is no cycle."""
    allowed: dict[str, set[str]] = {}
    text = (ROOT / "src/CMakeLists.txt").read_text(encoding="utf-8")
    for name, uses in re.findall(r"^twinrun_layer\((\w+)(?: USES((?: [a-z]+)+))?", text, re.MULTILINE):
        allowed[name] = {name}.union(*(allowed[each] for each in uses.split()))
    return {**allowed, "cli": {"cli", *allowed}, "workers": {"workers", *allowed["protocol"]}}


def layer_of(path: Path) -> str:
    top, second = path.relative_to(ROOT).parts[:2]
    return {"include": "core", "src": second}.get(top, top)


def wrong_includes(paths: list[Path], allowed: dict[str, set[str]]) -> Iterator[str]:
    for path in paths:
        name, includes = path.relative_to(ROOT), direct_includes(path)
        if layer_of(path) not in allowed:
            yield f"{name} lies in no layer. Add its folder to src/CMakeLists.txt"
            continue
        for each in includes:
            if layer_of(each) not in allowed[layer_of(path)]:
                yield f"{name} includes {each.relative_to(ROOT)}, which does not lie below it"
        # The C header beside this folder stands alone, and needs the system's headers.
        if name.parts[:2] == ("include", "twinrun"):
            foreign = re.findall(r"^#include <(.*[./].*)>", path.read_text(encoding="utf-8"), re.MULTILINE)
            private = [each.name for each in includes if each.parent != path.parent]
            yield from (f"{name} is public and includes {each}" for each in foreign + private)


def cycles(paths: list[Path]) -> Iterator[str]:
    """Between any two folders, so also between those inside one layer."""
    uses: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        others = (each.parent for each in direct_includes(path) if each.parent != path.parent)
        uses[str(path.parent.relative_to(ROOT))].update(str(each.relative_to(ROOT)) for each in others)
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        yield "these folders include each other: " + " <- ".join(error.args[1])


def overgrown(paths: list[Path]) -> Iterator[str]:
    lines: dict[str, int] = defaultdict(int)
    for path in paths:
        if path.is_relative_to(ROOT / "src"):
            lines[layer_of(path)] += path.read_bytes().count(b"\n")
    for layer, count in lines.items():
        if (share := count / sum(lines.values())) > LARGEST_SHARE:
            yield f"src/{layer} holds {share:.0%} of the lines in src, and {LARGEST_SHARE:.0%} is the most. Split it"


def wrong_calls(build: Path, allowed: dict[str, set[str]]) -> Iterator[str]:
    defined: dict[str, str] = {}
    needed: set[tuple[str, str]] = set()
    for layer in allowed.keys() - {"cli", "workers"}:
        command = ["nm", "--demangle", str(build / f"src/libtwinrun_{layer}.a")]
        listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        for kind, symbol in re.findall(r" ([TDRBU]) (twinrun::.*)", listing):
            if kind == "U":
                needed.add((layer, symbol))
            else:
                defined[symbol] = layer
    for layer, symbol in sorted(needed):
        if defined.get(symbol, layer) not in allowed[layer]:
            yield f"{layer} uses {symbol} from {defined[symbol]}, which does not lie below it"


def main() -> int:
    allowed = read_layers()
    paths = source_files(["include", "src", "workers"])
    if len(sys.argv) > 1:
        problems, what = list(wrong_calls(Path(sys.argv[1]), allowed)), "calls"
    else:
        problems, what = [*wrong_includes(paths, allowed), *cycles(paths), *overgrown(paths)], "includes"
    print("\n".join(problems) or f"layers: all {what} point down, in {len(allowed)} layers")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
