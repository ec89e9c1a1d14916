"""Has the build write one file of each stored format, into a new folder of released/, named by version and commit.

Run it once at each release, and commit the folder. The tests open those of all releases.

    scripts/env python tests/e2e/helpers/make_released.py

The files are as the program wrote them, but for this machine's paths and its kernel's release, which are replaced.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import sshd
import wire_messages
from harness import PROGRAM, descendants, wait_until
from released_lists import RELEASED
from released_runs import ARRAYS, BOTH, BROKEN, PAIRED, RUNS, SITE, copy_project
from server import Server
from twinrun.workers import compiled_cache
from wire_messages import Message


def run(line, status=0, **environment):
    words = ["twinrun", *shlex.split(line)]
    done = subprocess.run(words, executable=PROGRAM, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def make_results():
    for job in ("locate", "fix", "selftest", "boxes", "eval", "suite"):
        status, words = RUNS[job][0]
        run(f"{job} {words} --json made/results/{job}.json", status)
    run(f"compare {RUNS['compare'][-1][1]} --json made/results/compare.json", 1)
    run("bench net.onnx --iterations 10 --warmup 1 --json made/results/bench.json")
    run(f"run net.onnx --on {BROKEN} --save failed --json made/results/error.json", 3)
    shutil.copy("journal/journal.jsonl", "made")
    # On pictures, since so few rows of an array would all go to one shard.
    run(f"eval pictures.yaml {BOTH} --json made/shards/eval-whole.json")
    for index in (1, 2):
        run(f"eval pictures.yaml {BOTH} --shard {index}/2 --json made/shards/eval-{index}.json")
        run(f"suite zoo.yaml --shard {index}/2 --json made/shards/suite-{index}.json")


def make_job_files():
    run("run net.onnx --inputs sample.npy --save made/recording")
    run(f"eval {PAIRED} --limit 4 --out made/predictions", 1)
    run("eval pictures.yaml --dump-inputs made/inputs")
    run("suite zoo.yaml --only wrong --expectations made/expectations.yaml --update-expectations")
    Path("levels.yaml").write_text("conv: fp32")
    saving = "--save-statistics made/statistics.yaml --save-levels made/levels.yaml"
    run(f"quantize {ARRAYS} --method minmax --weight-bits 7 --levels levels.yaml {saving} -o made/int8.onnx")


def make_cache():
    """One item of each kind. The server acts as a proxy, so that no stored address holds a port."""
    with tarfile.open("net.tar.gz", "w:gz") as archive:
        archive.add("net.onnx", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False))
    with Server() as server:
        server.files = {f"{SITE}/{name}": Path(name).read_bytes() for name in ("net.onnx", "net.tar.gz", "wrong.onnx")}
        proxy = {"http_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}
        run(f"cache fetch {SITE}/net.onnx {SITE}/net.tar.gz", **proxy)
        server.faults = ["cut", 404]
        run(f"cache fetch {SITE}/wrong.onnx", 3, **proxy)
    run("suite zoo.yaml --only skipped_not")
    compiled_cache.fetch([Path("net.onnx")], ["a compiler"], lambda: b"an engine")
    shutil.copytree(os.environ["TWINRUN_CACHE"], "made/cache", ignore=shutil.ignore_patterns("locks"))


def make_far_cache():
    with sshd.running() as board:
        run("run net.onnx --inputs sample.npy --on onnxruntime:host=board --no-noise --save far", PATH=board.path)
        wait_until(lambda: not descendants(board.pid))
    shutil.copytree(os.environ["TWINRUN_CACHE"], "made/far_cache", ignore=shutil.ignore_patterns(".*"))


def make_messages():
    own, helpers = PROGRAM.resolve().parents[1] / "libexec/twinrun", Path("helpers").resolve()
    shutil.copytree(own, helpers, copy_function=os.symlink)
    spy = [sys.executable, wire_messages.__file__, "made/protocol", str(own / "onnxruntime-worker")]
    (helpers / "onnxruntime-worker").unlink()
    (helpers / "onnxruntime-worker").write_text(f'#!/bin/sh\nexec {shlex.join(spy)} "$@"\n')
    (helpers / "onnxruntime-worker").chmod(0o755)
    for line, status in [
        ("run net.onnx --inputs sample.npy --no-noise --save spied", 0),
        ("eval arrays.yaml --batch 1 --limit 12", 0),
        ("bench net.onnx --inputs sample.npy --iterations 10 --warmup 1 --profile", 0),
        ("run net.onnx --on onnxruntime:provider=none --save refused", 3),
        ("compare stream.onnx --state next=state --steps 2", 0),
        ("backends", 0),
    ]:
        run(line, status, TWINRUN_LIBEXEC=str(helpers))


def scrub(file):
    def neutral(data):
        places = {f"{Path.cwd()}/": "", sys.prefix: "/env", str(PROGRAM.resolve().parents[1]): "/build"}
        for own, other in {**places, f" {platform.release()}": ""}.items():
            data = data.replace(own.encode(), other.encode())
        return data

    if file.parent.name == "protocol":
        message = Message.load(file)
        Message.of(neutral(message.frame[8:]), message.memory).save(file)
    else:
        file.write_bytes(neutral(file.read_bytes()))


def main():
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=PROGRAM.parent, text=True).strip()
    target = RELEASED / f"{run('--version').split()[-1]}-{commit}"
    if target.exists():
        sys.exit(f"{target} exists, and a release's files are never made again")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        copy_project()
        for name in ("results", "shards", "protocol"):
            Path("made", name).mkdir(parents=True)
        for make in (make_results, make_job_files, make_cache, make_far_cache, make_messages):
            os.environ["TWINRUN_CACHE"] = str(Path("caches", make.__name__).resolve())
            make()
        for file in Path("made").rglob("*"):
            if file.is_file():
                scrub(file)
        shutil.copytree("made", target)


if __name__ == "__main__":
    main()
