"""The work of fake_runtime.py, and a server that does it without importing ONNX Runtime anew for every run.

usage: faulty_run.py SOCKET
"""

import encodings.cp437  # noqa: F401 - each run would import these two anew
import json
import os
import socketserver
import sys
import traceback
import zipfile  # noqa: F401
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

sys.path.append(str(Path(__file__).resolve().parents[3] / "examples"))
from damage import damage


def round_every_result(model, dtype):
    graph = onnx.shape_inference.infer_shapes(model).graph
    is_float = {value.name: value.type.tensor_type.elem_type == 1 for value in [*graph.value_info, *graph.output]}
    del model.graph.node[:]
    for node in graph.node:
        casts = []
        for index, name in enumerate(node.output):
            if is_float.get(name):
                node.output[index] = f"{name}:wide"
                casts.append(
                    onnx.helper.make_node(
                        "Cast", [f"{name}:wide"], [f"{name}:narrow"], to=getattr(onnx.TensorProto, dtype.upper())
                    )
                )
                casts.append(onnx.helper.make_node("Cast", [f"{name}:narrow"], [name], to=1))
        model.graph.node.extend([node, *casts])


def run(faults, model_path, inputs_path, outputs_path):
    model = onnx.load(model_path)
    hidden = {
        node.name for node in model.graph.node if node.output[0] not in [each.name for each in model.graph.output]
    }
    for name, condition in faults.get("while", {}).items():
        # A kernel that is wrong only in some forms. `maker` is the operator that gives the node its first input.
        makers = {output: node.op_type for node in model.graph.node for output in node.output}
        for node in [node for node in model.graph.node if node.name == name]:
            scope = {"node": node, "has": [each.name for each in node.attribute], "maker": makers.get(node.input[0])}
            if eval(condition, scope):
                damage(model, name, "scale")
    for name, kind in faults.get("nodes", {}).items():
        if name not in faults.get("fused", {}) or faults["fused"][name] in hidden:
            damage(model, name, kind)
    if "each" in faults:
        round_every_result(model, faults["each"])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    scope = {"np": np, "Path": Path, "x": dict(np.load(inputs_path))}
    exec(faults.get("before", ""), scope)
    results = session.run(None, {name: np.array(value, order="C") for name, value in scope["x"].items()})
    scope["y"] = {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}
    exec(faults.get("after", ""), scope)
    np.savez(outputs_path, **scope["y"])


class Request(socketserver.StreamRequestHandler):
    """It reads the client's folder and arguments, and answers with "ok" or with what went wrong."""

    def handle(self):
        folder, *sys.argv = map(os.fsdecode, self.rfile.read().split(b"\0"))
        try:
            os.chdir(folder)
            run(json.loads(sys.argv[1]), *sys.argv[2:])
            self.wfile.write(b"ok")
        except Exception:
            self.wfile.write(traceback.format_exc().encode())


if __name__ == "__main__":
    # Each run gets a process of its own, so nothing of it reaches the next.
    with socketserver.ForkingUnixStreamServer(sys.argv[1], Request) as server:
        print("ready", flush=True)
        server.serve_forever()
