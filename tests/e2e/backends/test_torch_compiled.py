"""torch.compile, and AOTInductor's packages."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import twinrun
from twinrun.workers import torch_runtime
from twinrun.workers.noise import NOISE_INPUT, Rounding
from twinrun.workers.wire import Request, StageError, from_array

pytestmark = pytest.mark.slow
COMPILED = "torch:compile=on"


def model(expression):
    Path("model.py").write_text(f"import torch\ndef build():\n    torch.manual_seed(0)\n    return {expression}\n")
    return ["model.py:build", "--shape", "2x4", "--samples", "2"]


def test_a_compiled_module_matches_and_has_noise():
    # A product alone needs no C++ compiler, which keeps this quick.
    arguments = model("torch.nn.Sequential(torch.nn.Linear(4, 3)).eval()")
    result = twinrun("run", *arguments, "--on", COMPILED, "--save", "compiled", expect=0)
    assert result.json["backend"]["settings"]["compiled"] == "torch.compile"
    twinrun("run", *arguments, "--save", "eager", expect=0)
    twinrun("diff", "eager", "compiled", expect="match")
    assert "Noise could not" not in result.notes


def test_noise_and_calls_come_from_the_eager_model():
    model("lambda x: -(x @ x) if torch.compiler.is_compiling() else x @ x")
    ones = from_array("x", np.ones((2, 2), np.float32))
    noise = from_array(NOISE_INPUT, np.array(Rounding(seed=1, unit=2**-24, tiny=0, really=0, overflow=0)))
    for options, inputs in (([], [ones, noise]), ([("trace", "on")], [ones])):
        session = torch_runtime.load(Request("load", "model.py:build", [("compile", "on"), *options]))
        np.testing.assert_allclose(session.run(inputs)[0].array, 2, rtol=1e-5)


def test_a_fault_of_the_compiled_model_is_a_mismatch_with_its_cause():
    arguments = model("lambda x: x @ x.T if torch.compiler.is_compiling() else -(x @ x.T)")
    result = twinrun("locate", *arguments, "--test", COMPILED, expect="mismatch")
    assert "optimizer" in result.causes
    assert "openvino" not in result.comparison["headline"]


def test_a_model_that_ran_eagerly_is_no_match():
    environment = {**os.environ, "TORCHDYNAMO_DISABLE": "1"}
    result = twinrun("compare", *model("torch.nn.Tanh()"), "--test", COMPILED, expect=3, env=environment)
    assert (result.error["stage"], "ran eagerly" in result.error["message"]) == ("compile", True)


def test_an_aot_package(capfd):
    class Scaled(torch.nn.Module):
        def forward(self, x, *, scale, shift):
            return {"y": x * scale + shift}

    x, scale, shift = torch.rand(2, 3), torch.rand(3), torch.rand(3)
    program = torch.export.export(Scaled(), (x,), {"shift": shift, "scale": scale})
    torch.export.save(program, "net.pt2")
    quick = {"cpp.vec_isa_ok": False, "aot_inductor.precompile_headers": False}
    quick["aot_inductor.compile_wrapper_opt_level"] = "O0"
    torch._inductor.aoti_compile_and_package(program, package_path="compiled.pt2", inductor_configs=quick)
    result = twinrun("compare", "net.pt2", "compiled.pt2", expect="match")
    assert result.comparison["test"]["settings"]["compiled"] == "AOTInductor"
    session = torch_runtime.load(Request("load", "compiled.pt2"))
    named = [from_array(name, each.numpy()) for name, each in {"scale": scale, "x": x, "shift": shift}.items()]
    np.testing.assert_allclose(session.run(named)[0].array, x * scale + shift, rtol=1e-6)
    with pytest.raises(StageError, match="shows none of its calls"):
        torch_runtime.load(Request("load", "compiled.pt2", [("trace", "on")])).run(named)
    # The compiled code would read past the end of this.
    with pytest.raises(RuntimeError):
        session.run([named[0], from_array("x", x[:1].numpy()), named[2]])
    assert "unmatched dim value" in capfd.readouterr().err
