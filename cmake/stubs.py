"""Makes a small library that stands in for a large one which is linked and never called."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

# A library cannot simply be left out, since the loader asks for it and for each of its symbols.
UNCALLED = (
    # OpenCV's linear algebra. Both are OpenBLAS, which brings a Fortran runtime.
    "libcblas.",
    "liblapack.",
    # The encoders of AVIF and JPEG XL. The decoder of AVIF is dav1d.
    "libaom.",
    "librav1e.",
    "libSvtAv1Enc.",
    "libbrotlienc.",
    # For libarchive's xar format and for curl's cookies, of which twinrun turns on neither. Both bring ICU.
    "libxml2.",
    "libpsl.",
)


def symbols_of(library: Path, kind: str) -> list[tuple[str, str]]:
    """Each name with its version, which may be empty."""
    listing = subprocess.check_output(["nm", "-D", f"--{kind}-only", "--format=just-symbols", library], text=True)
    return [(line.partition("@")[0], line.partition("@")[2].lstrip("@")) for line in listing.splitlines()]


def write_stub(library: Path, users: Iterable[Path], path: Path) -> None:
    wanted = {name for user in users for name, _ in symbols_of(user, "undefined")}
    versions = defaultdict(list)
    message = f"twinrun is installed without {path.name}, and has called it. Please report this.\\n"
    source = (
        f'#include <stdio.h>\n#include <stdlib.h>\nstatic void fail(void) {{ fputs("{message}", stderr); abort(); }}\n'
    )
    for name, version in dict(symbols_of(library, "defined")).items():
        if name in wanted:
            source += f'void {name}(void) __attribute__((alias("fail")));\n'
            versions[version].append(name)
    script = "".join(f"{version} {{ {'; '.join(names)}; }};\n" for version, names in versions.items() if version)
    with tempfile.NamedTemporaryFile("w", encoding="ascii") as file:
        Path(file.name).write_text(script or "{ *; };", encoding="ascii")
        flags = ["-shared", "-fPIC", "-s", f"-Wl,-soname,{path.name},--version-script,{file.name}", "-o", str(path)]
        subprocess.run([os.environ.get("CC", "cc"), "-xc", "-", *flags], input=source, text=True, check=True)
