"""ExecuTorch: what a .pte file declares, its precision, its companion file, and its errors.

A worker takes seconds to import ExecuTorch, so what needs no verdict is asked of the worker's module in this process.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from cases import endings, manifest
from converters import to_executorch
from harness import twinrun
from server import Server
from twinrun.workers.executorch_file import read_method
from twinrun.workers.wire import InputError, Request, StageError, from_array

pytestmark = pytest.mark.slow
IMAGES = list(np.random.default_rng(0).standard_normal((16, 1, 3, 8, 8), np.float32))


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 3)).eval()


def load(file, **options):
    from twinrun.workers import executorch_runtime

    return executorch_runtime.load(Request("load", str(file), list(options.items())))


def run(session, **inputs):
    return {each.name: each.array for each in session.run([from_array(*each) for each in inputs.items()])}


def test_verdicts_at_the_precision_inside_the_delegate():
    class Halved(nn.Sequential):
        def forward(self, x):
            return super().forward(x.half()).float()

    torch.export.save(torch.export.export(network(), (torch.from_numpy(IMAGES[0]),)), "net.pt2")
    np.save("x.npy", IMAGES[0])
    # The inputs and outputs are all float32, and only XNNPACK's own graph shows what it computes in.
    files = [
        to_executorch(network(), IMAGES[:1], "net"),
        to_executorch(Halved(*network().half()), IMAGES[:1], "half"),
        to_executorch(network(), IMAGES[:1], "int8", calibration=IMAGES),
        to_executorch(network(1), IMAGES[:1], "other"),
    ]
    sides = [word for file in files for word in ("--test", f"executorch:model={file}")]
    result = twinrun("compare", "net.pt2", *sides, "--inputs", "x.npy", expect="mismatch").json
    assert [(each["verdict"], each["checks"][0]["precision"]) for each in result["comparisons"]] == [
        ("match", "fp32"),
        ("match", "fp16"),
        ("match", "int8"),
        ("mismatch", "fp32"),
    ]
    assert result["comparisons"][0]["test"]["settings"]["delegates"] == "XnnpackBackend"


def test_integer_inputs_and_outputs_are_converted_by_their_scales():
    floats = to_executorch(network(), IMAGES[:1], "floats", calibration=IMAGES)
    integers = to_executorch(network(), IMAGES[:1], "integers", calibration=IMAGES, integer_io=True)
    assert read_method(Path(integers), "forward").inputs[0].dtype == "int8"
    assert load(integers).info["inputs"][0]["dtype"] == "float32"
    # Some of this input lies outside the calibrated range.
    expected, found = (run(load(file), input_0=IMAGES[1] * 3)["output_0"] for file in (floats, integers))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_names_constants_memory_order_and_bounds():
    class Mixed(nn.Module):
        def forward(self, image, times, *, rows):
            return {"clipped": image.relu(), "more": (rows * times, None)}

    image = torch.from_numpy(IMAGES[0]).contiguous(memory_format=torch.channels_last)
    dynamic = {"image": None, "times": None, "rows": {0: torch.export.Dim("rows", max=9)}}
    options = {"kwargs": {"rows": torch.zeros(2, 3)}, "dynamic_shapes": dynamic}
    session = load(to_executorch(Mixed(), (image, 3), "net", delegate=False, **options), delegate="off")
    outputs = run(session, rows=np.ones((5, 3), np.float32), input_0=IMAGES[0])
    assert {name: each.tolist() for name, each in outputs.items()} == {
        "clipped": np.maximum(IMAGES[0], 0).tolist(),
        "more.0": [[3] * 3] * 5,
    }
    with pytest.raises(InputError, match=r"at most \[9, 3\], and \[10, 3\] came"):
        run(session, rows=np.ones((10, 3), np.float32), input_0=IMAGES[0])


@pytest.mark.parametrize(("delegate", "data"), [(True, "net.ptd"), (False, "_default_external_constant.ptd")])
def test_weights_in_a_companion_file(delegate, data):
    layer = nn.Linear(8, 4)
    to_executorch(layer, IMAGES[:1], "net", delegate, data_file=True)
    expected = layer(torch.from_numpy(IMAGES[0])).detach()
    if delegate:
        assert data in [file["path"] for file in twinrun("inspect", "net.pte", expect=0).json["provenance"]["files"]]
    np.testing.assert_allclose(run(load("net.pte"), input_0=IMAGES[0])["output_0"], expected, atol=1e-5)
    moved = Path(data).rename("moved.ptd")
    with pytest.raises(InputError, match=r"keeps its weights in a \.ptd file"):
        load("net.pte")
    np.testing.assert_allclose(run(load("net.pte", weights=moved), input_0=IMAGES[0])["output_0"], expected, atol=1e-5)
    for size in (0, 100, moved.stat().st_size - 8):
        Path("short.ptd").write_bytes(moved.read_bytes()[:size])
        with pytest.raises(InputError, match=r"short\.ptd is damaged"):
            run(load("net.pte", weights="short.ptd"), input_0=IMAGES[0])


def test_what_cannot_run_is_named():
    class Gamma(nn.Module):
        def forward(self, x):
            return x.lgamma()

    with pytest.raises(StageError, match=r"no kernel for aten::lgamma\.out"):
        load(to_executorch(Gamma(), IMAGES[:1], "gamma", delegate=False))
    file = Path(to_executorch(network(), IMAGES[:1], "net"))
    with pytest.raises(InputError, match="Export it again with no partitioner"):
        load(file, delegate="off")
    with pytest.raises(InputError, match="has no method 'encode'; it has forward"):
        load(file, method="encode")
    file.write_bytes(file.read_bytes().replace(b"XnnpackBackend", b"UnheardBackend"))
    with pytest.raises(StageError, match="lowered to UnheardBackend"):
        load(file)


def test_a_damaged_file_is_bad_input():
    file = Path(to_executorch(network(), IMAGES[:1], "net"))
    whole = file.read_bytes()
    for size in range(0, len(whole), 31):
        file.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"no ExecuTorch program|cut short"):
            read_method(file, "forward")
    # A wrong byte need not be noticed, but gives no other kind of error.
    for place in range(0, len(whole), 13):
        file.write_bytes(whole[:place] + b"\xf3" + whole[place + 1 :])
        with suppress(InputError):
            read_method(file, "forward")


def test_a_suite_takes_only_delegates_that_hold_no_code():
    program = Path(to_executorch(network(), [IMAGES[0]], "net")).read_bytes()
    assert endings(twinrun("suite", manifest(["net.pte"]), "--on", "executorch", expect="match")) == {
        "net": "passed passed compare"
    }
    # The runtime goes by the content, whatever the file is called.
    for name in ("cuda.pte", "cuda.tflite"):
        Path(name).write_bytes(program.replace(b"\x0e\0\0\0XnnpackBackend", b"\x0b\0\0\0CudaBackend\0\0\0"))
        message = twinrun("suite", manifest([name]), "--on", "executorch", expect=2).error["message"]
        assert ("CudaBackend" in message, "--allow-code" in message) == (True, True)
    with Server() as server:
        server.files = {"/cuda.pte": Path("cuda.pte").read_bytes()}
        command = ["suite", manifest([f"{server.url}/cuda.pte"]), "--on", "executorch"]
        [refused] = twinrun(*command, expect=3).json["cases"]
        [allowed] = twinrun(*command, "--allow-code", expect=1).json["cases"]
    assert (refused["stage"], "--allow-code" in refused["message"]) == ("fetch", True)
    assert "was lowered to CudaBackend" in allowed["message"]
