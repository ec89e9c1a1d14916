"""How time and memory grow with the work: each job at one size, and at ten times that.

usage: growth.py [outputs] [nodes] [large_output] [crowded] [archive]
"""

from __future__ import annotations

import tarfile
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from measure import FOLDER, Job, run_parts, timed, twinrun


def report(sizes: tuple[int, int], unit: str, *makers: Callable[[int], Job]) -> None:
    for make in makers:
        seconds = [timed(job := make(size), 3) for size in sizes]
        print(
            f"  {job.name[:52]:54}{seconds[0]:6.2f} s for {sizes[0]} {unit}, {seconds[1]:6.2f} s for {sizes[1]}:"
            f" {seconds[1] / seconds[0]:.1f} x",
            flush=True,
        )


def save(name: str, nodes: list[onnx.NodeProto], shape: list[int], ends: list[str], **weights: object) -> None:
    ports = [helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in ends]
    constants = [numpy_helper.from_array(np.asarray(value), key) for key, value in weights.items()]
    graph = helper.make_graph(
        nodes, name, [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], ports, constants
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), FOLDER / name)


def outputs() -> None:
    """Every output differs, and has no cause."""
    random = np.random.default_rng(0)

    def diff(count: int) -> Job:
        for side in "ab":
            arrays = {f"y{i}": random.standard_normal(256, np.float32) for i in range(count)}
            np.savez(FOLDER / f"{side}.npz", allow_pickle=False, **arrays)
        return twinrun("diff a.npz b.npz", 1)

    def compare(count: int) -> Job:
        for side in "ab":
            nodes = [helper.make_node("Mul", ["x", f"w{i}"], [f"y{i}"]) for i in range(count)]
            weights = {f"w{i}": random.standard_normal(256, np.float32) for i in range(count)}
            save(f"{side}.onnx", nodes, [1, 256], [node.output[0] for node in nodes], **weights)
        return twinrun("compare a.onnx b.onnx", 1)

    report((100, 1000), "outputs", diff, compare)


def save_chain(name: str, count: int, slope: float = 0.1, has_pool: bool = False) -> None:
    """A branch from two thirds of its length to its end has a LeakyRelu, or a Pad that ONNX Runtime fuses wrongly."""
    nodes = [
        helper.make_node(*(("Add", [f"t{i}", f"w{i}"]) if i % 2 else ("Sin", [f"t{i}"])), [f"t{i + 1}"], f"n{i}")
        for i in range(count)
    ]
    nodes[0].input[0], middle = "x", f"t{count // 3 * 2}"
    if has_pool:
        nodes.append(helper.make_node("Pad", [middle, "pads"], ["padded"], "pad"))
        nodes.append(helper.make_node("MaxPool", ["padded"], ["side"], "pool", kernel_shape=[3, 3]))
    else:
        nodes.append(helper.make_node("LeakyRelu", [middle], ["side"], "leaky", alpha=slope))
    nodes.append(helper.make_node("Sum", [f"t{count}", "side", "x"], ["y"], "end"))
    random = np.random.default_rng(0)
    weights = {f"w{i}": -random.uniform(0, 2, (1, 2, 6, 6)).astype(np.float32) for i in range(1, count, 2)}
    save(name, nodes, [1, 2, 6, 6], ["y"], pads=np.array([0, 0, 1, 1] * 2), **weights)


def nodes() -> None:
    def layers(count: int) -> Job:
        save_chain("chain.onnx", count)
        return twinrun("compare chain.onnx --layers")

    def fusion(count: int) -> Job:
        save_chain("pooled.onnx", count, has_pool=True)
        return twinrun("locate pooled.onnx", 1)

    def two_models(count: int) -> Job:
        save_chain("a.onnx", count)
        save_chain("b.onnx", count, slope=0.2)
        return twinrun("locate a.onnx b.onnx", 1)

    report((500, 5000), "nodes", layers, fusion, two_models)


def large_output() -> None:
    """Memory beyond that for a tiny output, as a multiple of the output's size."""
    random = np.random.default_rng(0)
    for label, change, status in (("matches", 1e-7, 0), ("mismatches", 0.1, 1)):
        peaks = []
        for size in ((1, 2, 1000), (64, 1000, 1000)):
            values = random.standard_normal(size, np.float32)
            np.save(FOLDER / "a.npy", values)
            np.save(FOLDER / "b.npy", values * (1 + change * random.standard_normal(size, np.float32)))
            peaks.append(twinrun("diff a.npy b.npy", status).run(True))
        print(f"  diff of 256 MB that {label}: {(peaks[1] - peaks[0]) / 256:.1f} x its size", flush=True)


def crowded() -> None:
    """One frame in which no box of one side has a partner on the other, and each has many neighbours."""
    random = np.random.default_rng(0)

    def boxes(count: int) -> Job:
        for side in "ab":
            corners = random.uniform(0, 20 * count**0.5, (count, 2))
            rows = [
                corners,
                corners + random.uniform(10, 60, (count, 2)),
                random.random((count, 1)),
                np.zeros((count, 1)),
            ]
            np.save(FOLDER / f"{side}.npy", np.hstack(rows))
        return twinrun("boxes a.npy b.npy --format xyxy", 1)

    report((1000, 10_000), "boxes", boxes)


def archive() -> None:
    with tarfile.open(FOLDER / "many.tar.gz", "w:gz") as tar:
        for index in range(100_001):
            tar.addfile(tarfile.TarInfo(f"{index}.npy"))
    print(f"  an archive of 100,001 entries is refused after {timed(twinrun('compare many.tar.gz', 2), 3):.2f} s")


if __name__ == "__main__":
    run_parts([outputs, nodes, large_output, crowded, archive])
