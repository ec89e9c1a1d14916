"""twinrun beside Polygraphy on ResNet-50. docs/performance.md gives the method and the figures.

usage: against_polygraphy.py [compare] [memory] [layers] [locate] [probes]
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from polygraphy.json import save_json

from measure import FOLDER, ROOT, Job, race, run_parts, twinrun

sys.path.append(str(ROOT / "examples"))
import faults
import pretrained


def polygraphy_pair(name: str, more: str = "") -> Job:
    run = f"polygraphy run resnet50.onnx --onnxrt --load-inputs inputs.json {more}"
    commands = [f"{run} --save-outputs saved.json", f"{run} --load-outputs saved.json --atol 1e-3"]
    return Job(name, [command.split() for command in commands], FOLDER)


def prepare() -> None:
    if (FOLDER / "inputs.json").exists():
        return
    samples = sorted(pretrained.save_samples(FOLDER / "8", 8).iterdir())
    (FOLDER / "800").mkdir(exist_ok=True)
    for index in range(800):
        (FOLDER / f"800/{index}.npy").unlink(missing_ok=True)
        (FOLDER / f"800/{index}.npy").symlink_to(samples[index % 8])
    pretrained.export_onnx(pretrained.resnet(50), FOLDER / "resnet50.onnx")
    save_json([{"image": np.load(sample)} for sample in samples], str(FOLDER / "inputs.json"))


def compare() -> None:
    plain = "compare resnet50.onnx --inputs 8"
    race(
        polygraphy_pair("polygraphy run: save, then load"),
        [(twinrun(f"{plain} --atol 1e-3"), 3), (twinrun(plain), 1.5)],
        5,
    )


def memory() -> None:
    for count in (8, 800):
        peak = twinrun(f"compare resnet50.onnx --inputs {count}").run(watch_memory=True)
        print(f"  twinrun compare, {count:3} samples: peak {peak:.0f} MB", flush=True)


def layers() -> None:
    peer = polygraphy_pair("polygraphy run, mark all: save, then load", "--onnx-outputs mark all")
    ours = twinrun("compare resnet50.onnx --inputs 8 --layers")
    race(peer, [(ours, 25)], 3)
    theirs, own = peer.run(watch_memory=True), ours.run(watch_memory=True)
    print(f"  peak memory: {own:.0f} MB against {theirs:.0f} MB, {own / theirs:.0%} (target: under 33%)")


def locate() -> None:
    model = onnx.load(FOLDER / "resnet50.onnx")
    faults.add_padded_pool(model, faults.find_node(model, "Conv", "layer3.2/conv3"))
    onnx.save(model, FOLDER / "pooled.onnx")
    check: list[str | Path] = ["--check", sys.executable, ROOT / "benchmarks/reduce_check.py"]
    command = "polygraphy debug reduce pooled.onnx -o reduced.onnx --mode bisect".split()
    ours = twinrun("locate pooled.onnx --inputs 8/astronaut.npy --repro repro --json located.json", status=1)
    race(Job("polygraphy debug reduce", [[*command, *check]], FOLDER), [(ours, 4)], 3)
    print("  polygraphy keeps:", [node.op_type for node in onnx.load(FOLDER / "reduced.onnx").graph.node])
    print("  twinrun keeps:   ", [node.op_type for node in onnx.load(FOLDER / "repro/model.onnx").graph.node])


def chain(nodes: int, faulty: int) -> onnx.ModelProto:
    """Small residual blocks, with one fusion fault after block `faulty`."""
    random = np.random.default_rng(0)
    graph = helper.make_graph([], "chain", [], [])
    for block in range(nodes // 4):
        x, name = f"x{block}", f"/block{block}"
        weight = random.standard_normal((4, 4, 1, 1), np.float32) / 50
        graph.initializer.append(numpy_helper.from_array(weight, f"{name}/weight"))
        steps = [("Conv", [x, f"{name}/weight"]), ("Tanh", [f"{name}/Conv"]), ("Neg", [f"{name}/Tanh"])]
        graph.node.extend(helper.make_node(op, reads, [f"{name}/{op}"], f"{name}/{op}") for op, reads in steps)
        graph.node.append(helper.make_node("Add", [x, f"{name}/Neg"], [f"x{block + 1}"], f"{name}/Add"))
    graph.input.append(helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, (1, 4, 8, 8)))
    graph.output.append(helper.make_tensor_value_info(f"x{nodes // 4}", onnx.TensorProto.FLOAT, (1, 4, 8, 8)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    faults.add_padded_pool(model, faults.find_node(model, "Neg", f"/block{faulty}/"))
    return model


def probes() -> None:
    for nodes in (200, 2000):
        counts = []
        for tenth in (1, 3, 5, 7, 9):
            onnx.save(chain(nodes, nodes // 4 * tenth // 10), FOLDER / "chain.onnx")
            twinrun("locate chain.onnx --json located.json", status=1).run()
            comparison = json.loads((FOLDER / "located.json").read_text())["comparisons"][0]
            if [len(culprit["nodes"]) for culprit in comparison["culprits"]] != [2]:
                raise RuntimeError(f"the Pad and the MaxPool were not found in {nodes} nodes")
            counts.append(comparison["location"]["probes"])
        print(f"  {nodes:5} nodes, the fault at five places: {counts} probes", flush=True)


if __name__ == "__main__":
    prepare()
    run_parts([compare, memory, layers, locate, probes])
