"""SmolLM2 as GGUF: `bench` beside llama-bench, and `compare` beside a bare script that makes the same steps.

usage: gguf_files.py [bench] [compare]
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
from typing import Any

from huggingface_hub import snapshot_download

from measure import FOLDER, ROOT, Job, race, run_parts, twinrun
from sequences import MODEL, PROMPTS

sys.path.append(str(ROOT / "tests/e2e/helpers"))
import ggufs

STEPS = 64


def convert() -> None:
    (FOLDER / "prompts.txt").write_text("\n".join(PROMPTS), encoding="utf-8")
    if not (FOLDER / "smol-Q4_K_M.gguf").exists():
        original = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        ggufs.quantize(ggufs.convert(original, FOLDER / "smol-f16.gguf", "f16"), FOLDER / "smol-Q4_K_M.gguf", "Q4_K_M")


def _answer_of(*command: Any) -> Any:
    return json.loads(subprocess.run(list(map(str, command)), cwd=FOLDER, capture_output=True, check=True).stdout)


def bench() -> None:
    convert()
    (FOLDER / "word.txt").write_text("Once", encoding="utf-8")
    threads = len(os.sched_getaffinity(0))
    for file in ("smol-f16.gguf", "smol-Q4_K_M.gguf"):
        theirs, ours = [], []
        for _ in range(5):
            [peer] = _answer_of("llama-bench", "-m", file, "-p", 0, "-n", STEPS, "-t", threads, "-r", 3, "-o", "json")
            theirs.append(statistics.median(peer["samples_ts"]))
            options = ["--prompts", "word.txt", "--steps", STEPS, "--iterations", 3, "--no-check", "--json", "-"]
            result = _answer_of(
                ROOT / "build/bin/twinrun", "bench", file, "--on", "llamacpp:flash_attention=off", *options
            )
            ours.append(result["results"][0]["generation"]["tokens_per_s"]["value"])
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        print(f"  {file}: {ratio:.3f} x llama-bench's {statistics.median(theirs):.1f} tokens/s (target: within 5%)")


def compare() -> None:
    convert()
    for file in ("smol-f16.gguf", "smol-Q4_K_M.gguf"):
        script = [sys.executable, str(ROOT / "benchmarks/gguf_peer.py"), MODEL, file, "prompts.txt", "32"]
        ours = twinrun(f"compare hf://{MODEL} {file} --prompts prompts.txt --steps 32")
        ours.name = f"twinrun compare, {file}"
        race(Job("a bare script", [script], FOLDER), [(ours, 0.5)], 1)


if __name__ == "__main__":
    run_parts([bench, compare])
