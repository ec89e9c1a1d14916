"""Installs conda packages with py-rattler, for machines that have no conda program.

usage: rattler_install.py CHANNEL FOLDER PACKAGE...
"""

from __future__ import annotations

import asyncio
import os
import sys

import rattler


async def main(channel: str, prefix: str, packages: list[str]) -> None:
    platform = rattler.Platform(os.environ.get("CONDA_SUBDIR") or str(rattler.Platform.current()))
    records = await rattler.solve(
        [channel],
        [rattler.MatchSpec(package, strict=False) for package in packages],
        platforms=[platform, rattler.Platform("noarch")],
        gateway=rattler.Gateway(default_config=rattler.SourceConfig(sharded_enabled=False)),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, platform=platform, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
    # rattler's own threads can crash an interpreter that is shutting down.
    os._exit(0)
