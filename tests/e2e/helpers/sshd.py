"""An ssh server on loopback, with keys and a configuration of its own, and Python 3.8 behind it."""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SSHD = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
SSH = shutil.which("ssh")
ABSENT = "" if SSHD and SSH else "it needs sshd and ssh; install openssh-server"
PASSPHRASE = "open sesame"
# Each test has a cache of its own, and the environment belongs in the usual one.
ENVIRONMENT = dict(os.environ)


@dataclass
class Board:
    pid: int
    path: str  # A PATH on which `ssh` knows the hosts board, locked, stranger and gone, and reads nothing in ~/.ssh.
    python: Path
    log: Path

    def logins(self) -> int:
        return self.log.read_text().count("Accepted publickey")


def old_environment() -> Path:
    script = Path(__file__).resolve().parents[3] / "scripts/test_env"
    return Path(subprocess.check_output([script, "remote"], env=ENVIRONMENT, text=True).strip())


def _configure(folder: Path, port: int, closed_port: int, environment: Path) -> None:
    for name, passphrase in (("host", ""), ("board", ""), ("stranger", ""), ("locked", PASSPHRASE)):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", folder / name], check=True)
    (folder / "authorized").write_text((folder / "board.pub").read_text() + (folder / "locked.pub").read_text())
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / ".bashrc").write_text("echo Welcome, as login scripts say")
    (folder / "sshd_config").write_text(f"""ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/authorized
PidFile none
StrictModes no
PermitUserRC no
PasswordAuthentication no
KbdInteractiveAuthentication no
AcceptEnv TWINRUN_CACHE
SetEnv HOME={folder} PATH={environment}/bin:/usr/bin:/bin
""")
    (folder / "ssh_config").write_text(f"""Host gone
  Port {closed_port}
Host *
  HostName 127.0.0.1
  Port {port}
  IdentityFile {folder}/%n
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {folder}/known
  SendEnv TWINRUN_CACHE
""")
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shlex.join([str(SSH), "-F", f"{folder}/ssh_config"])} "$@"\n')
    (folder / "bin/ssh").chmod(0o755)


@contextmanager
def running() -> Iterator[Board]:
    environment = old_environment()
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # As root, sshd does not start without this empty folder.
    with tempfile.TemporaryDirectory(prefix="sshd-") as name, socket.socket() as closed:
        folder = Path(name)
        # A port that is bound and not listened on refuses every connection.
        closed.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        _configure(folder, port, closed.getsockname()[1], environment)
        log = folder / "log"
        log.touch()
        with subprocess.Popen([str(SSHD), "-D", "-f", folder / "sshd_config", "-E", log]) as server:
            try:
                while "Server listening" not in log.read_text():
                    assert server.poll() is None, log.read_text()
                yield Board(server.pid, f"{folder}/bin:{os.environ['PATH']}", environment / "bin/python3", log)
            finally:
                server.terminate()
