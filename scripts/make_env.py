"""Makes a conda environment in a folder. Needs only the standard library.

usage: make_env.py ENVIRONMENT.yml FOLDER [build|demo|all]
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RATTLER = "py-rattler==0.30.0"
CHANNEL = "conda-forge"
PARTS = ["build", "demo", "all"]


def read_pins(path: Path, part: str = "all") -> tuple[list[str], list[str]]:
    """The conda packages and the pip packages of that part. No YAML parser is installed yet at this point."""
    conda: list[str] = []
    pip: list[str] = []
    into: list[str] | None = None
    is_needed = True
    for line in path.read_text(encoding="utf-8").splitlines():
        entry = line.strip()
        if entry == "dependencies:":
            into = conda
        elif entry == "- pip:":
            into = pip
        elif entry.startswith("# needed by: "):
            is_needed = PARTS.index(entry.split()[-1]) <= PARTS.index(part)
        elif into is not None and entry.startswith("- ") and is_needed:
            into.append(entry[2:])
    return conda, pip


def read_platform(path: Path) -> str:
    """Empty for this machine's own. A line such as `platform: linux-aarch64` names another, for an emulator to run."""
    found = re.search(r"^platform: (\S+)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return found[1] if found else ""


def pip_command(prefix: Path, platform: str) -> list[str]:
    # Without dependencies: conda has supplied them, and OpenVINO's telemetry stays out.
    install = ["-I", "-m", "pip", "install", "-q", "--no-deps"]
    if not platform:
        return [str(prefix / "bin/python"), *install, "--root-user-action=ignore"]
    # The environment's own interpreter does not run here.
    [library] = (each for each in prefix.glob("lib/python3.*") if not each.is_symlink())
    tags = [f"--platform=manylinux_2_{glibc}_{platform.partition('-')[2]}" for glibc in range(17, 35)]
    wheels = [*tags, f"--python-version={library.name[len('python') :]}", "--only-binary=:all:", "--no-compile"]
    return [sys.executable, *install, *wheels, "--ignore-requires-python", "--target", str(library / "site-packages")]


def install_with_rattler(packages: list[str], prefix: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if subprocess.run([sys.executable, "-m", "pip", "--version"], capture_output=True).returncode:
            sys.exit("Found none of micromamba, mamba, conda and pip. Install one of them and run this again.")
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", scratch, RATTLER], check=True)
        installer = Path(__file__).with_name("rattler_install.py")
        command = [sys.executable, str(installer), CHANNEL, str(prefix), *packages]
        subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": scratch})


def install(packages: list[str], prefix: Path) -> None:
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    print(f"Making the environment in {prefix} with {tool or RATTLER} (once)", flush=True)
    if tool is None:
        install_with_rattler(packages, prefix)
    else:
        channels = ["--override-channels", "-c", CHANNEL]
        subprocess.run([tool, "create", "-y", "-q", "-p", str(prefix), *channels, *packages], check=True)


def marker_of(part: str) -> str:
    return ".complete" if part == "all" else f".complete-{part}"


def main() -> None:
    part = sys.argv[3] if len(sys.argv) > 3 else "all"
    conda, pip = read_pins(Path(sys.argv[1]), part)
    if platform := read_platform(Path(sys.argv[1])):
        os.environ["CONDA_SUBDIR"] = platform
    prefix = Path(sys.argv[2])
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w", encoding="utf-8") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / marker_of(part)).exists():
            return
        # Whatever is there is a smaller part, or was left by an interrupted run. Made anew, a part is always the same.
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            install(conda, prefix)
            if pip:
                subprocess.run([*pip_command(prefix, platform), *pip], check=True)
        except subprocess.CalledProcessError as error:
            sys.exit(f"Could not make the environment: {error.cmd[0]} failed. Its messages are above.")
        for each in PARTS[: PARTS.index(part) + 1]:
            (prefix / marker_of(each)).touch()


if __name__ == "__main__":
    main()
