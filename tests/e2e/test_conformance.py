"""What every back end must do, checked against NumPy."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from harness import fake, twinrun
from nets import Net

BACKENDS = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino:precision=fp32",
    "onnx-reference": "onnx-reference",
    "torch": "torch:model=model.py:build",
    "exec": fake(),
}
TYPES = "float64 float32 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split()
KNOWN_FAILURES = {("exec", "bfloat16"): "the fake runtime's ONNX Runtime for Python takes no bfloat16 array"}

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def record(backend, net, torch_code, inputs="x.npz"):
    Path("model.py").write_text(f"import torch\ndef build():\n    return {torch_code}\n")
    arguments = ["--on", BACKENDS[backend], "--inputs", inputs, "--no-noise", "--save", "run"]
    result = twinrun("run", net.save("model.onnx"), *arguments, expect=0)
    return result, [
        list(safetensors.numpy.load_file(path).values()) for path in sorted(Path("run").glob("*/outputs.*"))
    ]


def test_every_type_passes_through(backend):
    types = [name for name in TYPES if (backend, name) not in KNOWN_FAILURES]
    values = {name: (np.arange(6).reshape(2, 3) * 21).astype(getattr(ml_dtypes, name, name)) for name in types}
    net = Net()
    net.ending(*(net.Transpose(net.input(name, [2, 3], value.dtype)) for name, value in values.items()))
    np.savez("x.npz", **values)
    _, [outputs] = record(backend, net, "lambda *inputs: [x.T for x in inputs]")
    assert {output.dtype.name: output.tolist() for output in outputs} == {
        name: x.T.tolist() for name, x in values.items()
    }


def test_a_strided_or_fortran_array_gives_what_its_contiguous_copy_gives(backend):
    x = np.random.default_rng(0).standard_normal((4, 6, 5), np.float32)
    spaced = np.repeat(x, 2, axis=1)[:, ::2]
    Path("samples").mkdir()
    for index, variant in enumerate([x, np.asfortranarray(x), spaced, np.asfortranarray(x).astype(">f4")]):
        np.save(f"samples/{index}.npy", variant)
    assert b"'fortran_order': True" in Path("samples/1.npy").read_bytes()
    net = Net()
    net.ending(net.CumSum(net.input("x", x.shape), 1))
    _, outputs = record(backend, net, "lambda x: x.cumsum(1)", "samples")
    np.testing.assert_allclose(outputs[0][0], x.cumsum(1), atol=1e-5)
    assert [each[0].tobytes() for each in outputs] == [outputs[0][0].tobytes()] * 4


def test_scalars_empty_tensors_and_changing_shapes(backend):
    Path("samples").mkdir()
    for rows in (0, 1, 5):
        np.savez(f"samples/{rows}.npz", x=np.ones((rows, 2), np.float32), factor=np.float32(rows + 2))
    net = Net()
    net.ending(net.Mul(net.input("x", ["rows", 2]), net.input("factor", [])))
    result, outputs = record(backend, net, "lambda x, factor: x * factor", "samples")
    assert [(each[0].shape, each[0].sum()) for each in outputs] == [((0, 2), 0), ((1, 2), 6), ((5, 2), 70)]
    report = result.json["backend"]
    assert backend == "exec" or (
        report["version"][0].isdigit() and report["device"] == "CPU" and report["precision"] == "fp32"
    )
