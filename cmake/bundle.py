"""Copies the libraries that installed programs take from a conda environment, with their licences.

usage: bundle.py ENVIRONMENT INSTALLED BINARY...
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from stubs import UNCALLED, write_stub

# Of these packages only a library is copied, and that is under the LGPL.
LESSER = {"keyutils", "libiconv"}


def libraries_of(binaries: list[str], environment: Path) -> dict[str, Path]:
    """By the names that are asked for: ldd would list a file that has several only once."""
    found: dict[str, Path] = {}
    for binary in (pending := [Path(each) for each in binaries]):
        listing = subprocess.run(["readelf", "-d", binary], check=True, capture_output=True, text=True).stdout
        for name in re.findall(r"\(NEEDED\).*\[(.*)\]", listing):
            if name not in found and (environment / "lib" / name).exists():
                found[name] = (environment / "lib" / name).resolve()
                pending += [] if name.startswith(UNCALLED) else [found[name]]
    return found


def packages_of(libraries: dict[str, Path], environment: Path) -> list[Any]:
    files = {str(path.relative_to(environment)) for path in libraries.values()}
    records = (json.loads(path.read_bytes()) for path in sorted(environment.glob("conda-meta/*.json")))
    # These are all headers, and are compiled in.
    return [each for each in records if files.intersection(each["files"]) or each["name"] in ("cli11", "nlohmann_json")]


def write_licences(packages: list[Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["Stripped builds from conda-forge. The recipe of each, at github.com/conda-forge, names its source.", ""]
    for package in packages:
        name, licence = package["name"], package.get("license", "unknown")
        if re.search(r"(?<!L)GPL|unknown", licence) and "exception" not in licence and name not in LESSER:
            sys.exit(f"{name} is under the licence '{licence}', and cannot be bundled. Install another build of it.")
        lines.append(f"{name} {package['version']}: {licence}")
        if (texts := Path(package.get("extracted_package_dir", "/"), "info/licenses")).is_dir():
            shutil.copytree(texts, folder / name, dirs_exist_ok=True)
    (folder / "README.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def main() -> None:
    environment, installed = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    libraries = libraries_of(sys.argv[3:], environment)
    kept = {name: path for name, path in libraries.items() if not name.startswith(UNCALLED)}
    write_licences(packages_of(kept, environment), installed / "share/twinrun/licences")
    folder = installed / "lib/twinrun"
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in libraries.items():
        if name in kept:
            subprocess.run(["strip", "-o", folder / name, path], check=True)
        else:
            write_stub(path, [*map(Path, sys.argv[3:]), *kept.values()], folder / name)


if __name__ == "__main__":
    main()
