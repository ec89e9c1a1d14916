"""Time and memory on large models.

usage: large_models.py [distilgpt2] [smollm2]
"""

from __future__ import annotations

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from measure import FOLDER, ROOT, Job, race, run_parts, twinrun


def export(name: str, path: Path) -> None:
    """One pass over 4 x 32 tokens, with a sample beside it."""
    if path.exists():
        return
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

        def forward(self, tokens: torch.Tensor) -> object:
            return self.model(tokens, use_cache=False).logits

    tokens = np.random.default_rng(0).integers(0, 40_000, (4, 32))
    np.savez(path.with_suffix(".npz"), tokens=tokens)
    torch.onnx.export(Logits().eval(), (torch.from_numpy(tokens),), path, external_data=False, verbose=False)


def report(job: Job) -> None:
    def processor_time() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, used = time.perf_counter(), processor_time()
    peak = job.run(watch_memory=True)
    seconds = f"{time.perf_counter() - start:.0f} s, {processor_time() - used:.0f} s of processor time"
    print(f"  {job.name.removesuffix(' --json located.json')}: {seconds}, peak {peak:.0f} MB", flush=True)


def report_locate(arguments: str, culprit: list[str]) -> None:
    report(twinrun(f"locate {arguments} --json located.json", 1))
    found = json.loads((FOLDER / "located.json").read_text(encoding="utf-8"))["comparisons"][0]["culprits"]
    if [each["nodes"] for each in found] != [culprit]:
        raise RuntimeError(f"{culprit} was not found; see {FOLDER}/located.json")


def distilgpt2() -> None:
    export("distilbert/distilgpt2", FOLDER / "distilgpt2.onnx")
    script = [sys.executable, str(ROOT / "benchmarks/session_peer.py"), "distilgpt2.onnx", "distilgpt2.npz"]
    peer = Job("two sessions in turn", [script], FOLDER)
    plain = "compare distilgpt2.onnx --inputs distilgpt2.npz"
    ours = [(twinrun(plain), 1 / 1.25), (twinrun(f"{plain} --layers"), 1 / 2.5)]
    race(peer, ours, 5)
    theirs = peer.run(watch_memory=True)
    for (job, _), target in zip(ours, (1.3, 1.5), strict=True):
        own = job.run(watch_memory=True)
        print(
            f"  {job.name}: peak {own:.0f} MB against {theirs:.0f} MB, {own / theirs:.2f} x (target: {target})",
            flush=True,
        )


def smollm2() -> None:
    """The second model has another epsilon in one norm, half way down."""
    export("HuggingFaceTB/SmolLM2-135M-Instruct", FOLDER / "smol.onnx")
    model = onnx.load(FOLDER / "smol.onnx")
    roots = [node for node in model.graph.node if node.op_type == "Sqrt"]
    add = next(node for node in model.graph.node if node.output[0] == roots[len(roots) // 2].input[0])
    add.input[1] = "other_epsilon"
    model.graph.initializer.append(numpy_helper.from_array(np.array(0.1, np.float32), add.input[1]))
    onnx.save(model, FOLDER / "smol_faulty.onnx")
    report_locate("smol.onnx smol_faulty.onnx --inputs smol.npz", [add.name])


if __name__ == "__main__":
    run_parts([distilgpt2, smollm2])
