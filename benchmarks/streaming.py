"""References that do not fit in memory. The largest Llama needs 36 GB of disk while it is made, and 18 GB after that.

usage: streaming.py [llamas] [two_gigabytes]
"""

from __future__ import annotations

import json
import logging
import shutil
import subprocess
import sys
import time
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from measure import FOLDER, ROOT, Job, run_parts, twinrun
from seeded_llama import SIZES, Llama
from sequences import PROMPTS


def measured(job: Job) -> tuple[float, float]:
    """Seconds and MB. A run is long enough for its memory to be sampled as it is timed."""
    start = time.perf_counter()
    peak = job.run(watch_memory=True, period_s=0.5)
    return time.perf_counter() - start, peak


def locate(arguments: str, node: str) -> tuple[float, float]:
    figures = measured(twinrun(f"locate {arguments} --json located.json", 1))
    found = json.loads((FOLDER / "located.json").read_text(encoding="utf-8"))["comparisons"][0]["culprits"]
    if len(found) != 1 or node not in found[0]["nodes"]:
        raise RuntimeError(f"{node} was not found; see {FOLDER}/located.json")
    return figures


def _llama(model: Llama, locates: bool) -> None:
    model.save()
    script = [sys.executable, ROOT / "benchmarks/streaming_peer.py", model.folder, model.file, "prompts.txt", "16"]
    peer = Job("a bare script", [script], FOLDER)  # type: ignore[list-item]
    # A smaller model would fit, and is streamed on request.
    options = "--ref torch:stream=on --prompts prompts.txt --steps 16"
    # The peer runs first, and must find the files in the system's cache as much as twinrun does.
    subprocess.run(["cat", *model.folder.iterdir(), model.file], stdout=subprocess.DEVNULL, check=True)
    theirs, _ = measured(peer)
    seconds, peak = measured(twinrun(f"compare {model.name} {model.file.name} {options}"))
    beyond = peak - model.file.stat().st_size / 1e6
    print(f"  {model.name}: compare {seconds:.1f} s, {seconds / theirs:.2f} x the script's {theirs:.1f} s (target: 3)")
    print(
        f"    {seconds / model.weights * 1e9:.1f} s for 1e9 weights; peak {peak:.0f} MB, {beyond:.0f} beyond the file"
    )
    if not locates:
        return
    tensor = f"blk.{model.blocks // 2}.ffn_down.weight"
    doubled = model.with_doubled(tensor)
    located, peak = locate(f"{model.name} {doubled.name} {options}", tensor)
    doubled.unlink()
    print(
        f"    locate {located:.1f} s, {located / seconds:.2f} x compare (target: 1.5); peak {peak:.0f} MB", flush=True
    )


def llamas() -> None:
    (FOLDER / "prompts.txt").write_text("\n".join(PROMPTS), encoding="utf-8")
    sizes = list(takewhile(Llama.fits_on_disk, SIZES))
    for model in sizes:
        _llama(model, model is sizes[-1])
    for model in SIZES[len(sizes) :]:
        print(f"  {model.name}: left out, since the disk is short. The largest size above stands for it.")


def _save_floats(path: Path) -> None:
    """32 layers of 4,096 x 4,096."""
    width, layers, random = 4096, 32, np.random.default_rng(0)
    ports = [[helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, (1, 8, width))] for i in (0, layers)]
    graph = helper.make_graph([], "large", ports[0], ports[1])
    size, data = width * width * 4, path.with_suffix(".data")
    with open(data, "wb") as file:
        for i in range(layers):
            (random.standard_normal((width, width), np.float32) / 256).tofile(file)
            weight = graph.initializer.add(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width, width])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", data.name), ("offset", i * size), ("length", size)):
                weight.external_data.add(key=key, value=str(value))
            graph.node.append(helper.make_node("MatMul", [f"x{i}", weight.name], [f"product{i}"], f"layer{i}"))
            graph.node.append(helper.make_node("Tanh", [f"product{i}"], [f"tanh{i}"], f"tanh{i}"))
            graph.node.append(helper.make_node("Add", [f"x{i}", f"tanh{i}"], [f"x{i + 1}"], f"add{i}"))
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), path)


def two_gigabytes() -> None:
    folder = FOLDER / "large"
    if not (folder / "broken.onnx").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        _save_floats(folder / "float.onnx")
        logging.disable(logging.INFO)
        quantizer = MatMulNBitsQuantizer(str(folder / "float.onnx"), block_size=32, is_symmetric=True)
        quantizer.process()
        model = quantizer.model.model
        onnx.save(model, folder / "int4.onnx")
        [scales] = [each for each in model.graph.initializer if each.name == "w20_scales"]
        scales.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(scales), scales.name))
        onnx.save(model, folder / "broken.onnx")
    seconds, peak = measured(twinrun("compare large/float.onnx large/int4.onnx --memory 1G"))
    print(f"  compare with its 4-bit form under --memory 1G: {seconds:.1f} s, peak {peak:.0f} MB")
    seconds, peak = locate("large/float.onnx large/broken.onnx --memory 1G", "layer20_Q4")
    print(f"  locate of a layer with doubled scales: {seconds:.1f} s, peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    run_parts([llamas, two_gigabytes])
