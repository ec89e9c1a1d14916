"""`compare` over steps, beside a bare script that makes the same steps on both sides.

usage: sequences.py [steps]
"""

from __future__ import annotations

import sys

from measure import FOLDER, ROOT, Job, race, run_parts, twinrun

sys.path.append(str(ROOT / "tests/e2e/helpers"))
import exporters

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "Once upon a time, there was a small", "def fibonacci(n):", "Water boils at"]


def steps() -> None:
    if not (FOLDER / "smollm2/model.onnx").exists():
        exporters.optimum("onnx", exporters.pretrained(MODEL), FOLDER / "smollm2", "text-generation-with-past")
    (FOLDER / "prompts.txt").write_text("\n".join(PROMPTS), encoding="utf-8")
    script = [sys.executable, str(ROOT / "benchmarks/sequence_peer.py"), MODEL, "smollm2", "prompts.txt", "32"]
    ours = twinrun(f"compare hf://{MODEL} smollm2 --prompts prompts.txt --steps 32")
    race(Job("a bare script", [script], FOLDER), [(ours, 1 / 1.2)], 3)


if __name__ == "__main__":
    run_parts([steps])
