"""A Slurm of one node, on loopback, in a folder of its own."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import wait_until

PATH = os.environ["PATH"] + ":/usr/sbin"


def is_installed():
    return all(shutil.which(name, path=PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch"))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _configuration(folder):
    host = socket.gethostname().partition(".")[0]
    return f"""ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort={_free_port()}
SlurmdPort={_free_port()}
SlurmUser={getpass.getuser()}
SlurmdUser={getpass.getuser()}
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@contextmanager
def running():
    """Gives the environment in which Slurm's commands reach it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        (folder / "slurm.conf").write_text(_configuration(folder))
        (folder / "spool").mkdir()
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        environment = {**os.environ, "PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command, env=environment, cwd=folder)).terminate)

        def state():
            return subprocess.run(["sinfo", "-h", "-o", "%t"], env=environment, capture_output=True).stdout.strip()

        files = {"socket": "munge.sock", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        start("munged", "--foreground", "--force", *(f"--{flag}={folder / name}" for flag, name in files.items()))
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: state() == b"idle")
        yield {**environment, "SQUEUE_STATES": "failed"}  # A user's filter must not hide the job.
