"""A reference whose weights stay on disk gives the verdict, the causes and the culprits of one that is loaded whole."""

import gc
import json
import re
import shutil
import sys
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from safetensors.torch import load_file, save_file

import decoders
import ggufs
from harness import PROGRAM, ROOT, shown_on_terminal, twinrun
from nets import Net
from twinrun.workers import torch_calls, torch_runtime, torch_streaming
from twinrun.workers.torch_mapped import MappedWeights
from twinrun.workers.wire import Request, from_array

sys.path.append(str(ROOT / "benchmarks"))
import measure

pytestmark = pytest.mark.slow
ON_ONNX = "onnxruntime:opt=none,"


def both_ways(*arguments, expect, reference="torch:"):
    plain, streamed = (twinrun(*arguments, "--ref", f"{reference}stream={way}", expect=expect) for way in ("off", "on"))
    assert ("was streamed" in plain.notes, "was streamed" in streamed.notes) == (False, True)

    def answer(result):
        checks = {check["name"]: check["verdict"] for check in result.comparison["checks"]}
        return checks, result.causes, result.culprits if arguments[0] == "locate" else None

    assert answer(streamed) == answer(plain)
    return plain, streamed


def prompts(lines, steps=5):
    Path("prompts.txt").write_text(lines)
    return "--prompts", "prompts.txt", "--steps", steps


def enlarged(original, megabytes):
    """A tensor of zeros that nothing reads makes the model look large."""
    folder = shutil.copytree(original, Path("large"))
    stored = {**load_file(Path(original, "model.safetensors")), "idle": torch.zeros(megabytes, 1 << 18)}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    pre = ggufs.original(folder / "original")
    ggufs.convert(folder / "original", folder / "f32.gguf", pre=pre)
    ggufs.quantize(folder / "f32.gguf", folder / "q4_0.gguf", "q4_0")
    return folder


@pytest.mark.parametrize(
    ("kind", "fault", "causes", "culprits"),
    [
        ("q4_0", {}, [], []),
        ("q4_0", {"change": ggufs.times("blk.1.ffn_down.weight", 2)}, [], [["blk.1.ffn_down.weight"]]),
        ("f32", {"metadata": {"llama.rope.freq_base": 500.0}}, ["config"], None),
    ],
)
def test_a_gguf_file_gets_the_same_answer(llama, kind, fault, causes, culprits):
    file = ggufs.rewrite(llama / f"{kind}.gguf", "test.gguf", **fault)
    expect = "mismatch" if fault else "match"
    _, streamed = both_ways("locate", llama / "original", file, *prompts(ggufs.PROMPTS), expect=expect)
    assert (streamed.causes, culprits in (None, streamed.culprits)) == (causes, True)
    assert "could read them in one pass" in streamed.notes


def test_a_fault_at_late_positions_gets_the_same_answer():
    export = Path(decoders.export_gpt(decoders.gpt("original"), "original", "export", "late"))
    quantize_dynamic(export / "model.onnx", export / "model.onnx", op_types_to_quantize=["MatMul"], reduce_range=True)
    _, streamed = both_ways("locate", "original", export, *prompts("the cat sat on the mat " * 5), expect="mismatch")
    assert streamed.culprits


@pytest.mark.cold
def test_layers_that_memory_lets_be_judged_on_a_start_only_prove_nothing(llama):
    folder = enlarged(llama / "original", 1024)
    arguments = ["compare", folder, llama / "q4_0.gguf", *prompts("the cat sat on the mat " * 12), "--memory", "1G"]
    result = twinrun(*arguments, expect="match")
    assert re.search(r"only the first 4\d of \d+ tokens", result.notes)
    assert {"nodes", "yardstick"} & {check["name"] for check in result.comparison["checks"]} == {"yardstick"}


def test_a_server_picks_the_tokens_too(llama):
    with ggufs.served(llama / "f32.gguf") as url:
        test = ["--test", f"server:url={url}/v1", "--precision", "fp16", "--quick"]
        both_ways("compare", llama / "original", *test, *prompts(ggufs.PROMPTS), expect="match")


@pytest.mark.parametrize(("fault", "causes"), [("", []), ("stored", ["cache"]), ("mask", ["padding"])])
def test_an_export_with_a_cache_gets_the_same_answer(fault, causes):
    export = decoders.export_gpt(decoders.gpt("original"), "original", "export", fault)
    arguments = ["compare", "original", export, *prompts("\n".join(decoders.PROMPTS))]
    assert both_ways(*arguments, expect="mismatch" if fault else "match")[1].causes == causes


@pytest.mark.parametrize("fault", ["", "stored", "restart"])
def test_tokens_that_the_test_side_drafts_change_no_result(fault):
    """A reference of 64 MB or more confirms a draft in one pass, and a smaller one steps."""
    export = decoders.export_gpt(decoders.gpt("original"), "original", "export", fault)
    stepped, drafted = (
        twinrun("compare", each, export, *prompts("\n".join(decoders.PROMPTS)), expect="mismatch" if fault else "match")
        for each in ("original", enlarged("original", 64))
    )
    assert drafted.causes == stepped.causes
    for key in ("first_wrong_step", "texts"):
        assert drafted.comparison["sequence"][key] == stepped.comparison["sequence"][key]
    perplexity = stepped.comparison["sequence"]["perplexity"]
    assert drafted.comparison["sequence"]["perplexity"] == pytest.approx(perplexity, 1e-4)


def test_an_onnx_reference_with_a_cache_makes_one_pass():
    model = decoders.gpt("original")
    sound, faulty = (decoders.export_gpt(model, "original", f"export{each}", each) for each in ("", "restart"))
    arguments = prompts("\n".join(decoders.PROMPTS))
    both_ways("compare", sound, *arguments, expect="match", reference=ON_ONNX)
    assert both_ways("compare", sound, faulty, *arguments, expect="mismatch", reference=ON_ONNX)[1].causes == ["cache"]


@pytest.mark.parametrize("fault", ["stored", "restart"])
def test_a_reference_that_differs_through_its_cache_alone_is_stepped(fault):
    """Its one pass gives what the sound test side does."""
    model = decoders.gpt("original")
    sound, faulty = (decoders.export_gpt(model, "original", f"export{each}", each) for each in ("", fault))
    arguments = prompts("\n".join(decoders.PROMPTS))
    _, streamed = both_ways("compare", faulty, sound, *arguments, expect="mismatch", reference=ON_ONNX)
    assert "one by one" in streamed.notes


@pytest.mark.parametrize(
    ("switch", "long_factors", "prompt", "steps"),
    [
        (8, [8.0] * 8, "the cat sat on the mat", 5),
        (8, [8.0] * 8, "the", 16),  # No angle matters at the first position.
        (48, [1.0] * 7 + [1.003], "the cat", 56),  # Nor does so slight a change at the first few.
    ],
)
def test_a_model_whose_rope_follows_the_length_is_stepped_after_all(switch, long_factors, prompt, steps):
    """Its one pass has other angles than its steps, which are what a test side must give."""
    factors = {"short_factor": [1.0] * 8, "long_factor": long_factors, "original_max_position_embeddings": switch}
    ggufs.original(Path("original"), rope_parameters={"rope_type": "longrope", "rope_theta": 100.0, **factors})
    options = ["--test", "torch", *prompts(prompt, steps)]
    both_ways("compare", "original", *options, expect="match")
    config = json.loads((shutil.copytree("original", Path("always_long")) / "config.json").read_text())
    config["rope_parameters"]["short_factor"] = long_factors
    Path("always_long/config.json").write_text(json.dumps(config))
    assert "one by one" in both_ways("compare", "original", "always_long", *options, expect="mismatch")[1].notes


def session_of(folder, way):
    return torch_runtime.load(Request("load", str(folder), [("tokens", "on"), ("alone", "on"), ("stream", way)]))


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "mixtral", "qwen2"])
def test_runs_that_share_a_pass_give_what_transformers_gives_for_each(architecture, monkeypatch, request):
    """The matrices are stored in bf16, and the gains in fp32, which must not be rounded."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(torch_streaming, "PIECE_SIZE", 1000)
    ggufs.original(Path("original"), architecture)
    stored = {name: each.clone() for name, each in load_file("original/model.safetensors").items()}
    narrow = {name: each.bfloat16() if each.ndim > 1 else each for name, each in stored.items()}
    save_file(narrow, "original/model.safetensors", {"format": "pt"})
    whole = transformers.AutoModelForCausalLM.from_pretrained(
        "original", dtype=torch.float32, attn_implementation="eager"
    )
    session = session_of("original", "on")
    assert all(isinstance(each, MappedWeights) for each in session.model.parameters() if each.ndim > 1)
    rows = [np.arange(3, 3 + length)[None] * length for length in (2, 7, 5)]
    for ids, outputs in zip(rows, session.run_all([[from_array("input_ids", each)] for each in rows]), strict=True):
        np.testing.assert_allclose(outputs[0].array, whole(torch.tensor(ids)).logits.detach(), atol=2e-5)


def test_a_traced_run_copies_views_once_and_keeps_nothing(request, monkeypatch):
    request.addfinalizer(gc.enable)
    gc.disable()
    recorders, start = [], torch_calls.CallRecorder.record_inputs
    monkeypatch.setattr(
        torch_calls.CallRecorder, "record_inputs", lambda *each: (recorders.append(weakref.ref(each[0])), start(*each))
    )
    session = torch_runtime.TorchSession(lambda x: (x + 1).view(2, 2).mul_(3), Request("load", "", []))

    def traced(wanted):
        inputs = [from_array("x", np.ones(4, np.float32)), from_array("twinrun.calls", np.frombuffer(wanted, np.uint8))]
        return {each.name: each.array for each in session.run(inputs) if each.name.startswith("twinrun.call.")}

    given, total, view, product, *_ = traced(b"").values()
    assert [each.flat[0] for each in (given, total, view, product)] == [1, 2, 2, 6]
    assert np.shares_memory(total, view)
    assert list(traced(b"twinrun.call.3")) == ["twinrun.call.0", "twinrun.call.3"]
    assert [each() for each in recorders] == [None, None]


def save_layers(width, count):
    net = Net(opset=21)
    first = x = net.input("x", [1, 4, width])
    for layer in range(count):
        x = net.Add(x, net.Tanh(net.MatMul(x, net.weight(width, width) / np.float32(4), name=f"layer{layer}")))
    onnx.save(net.ending(net.Add(x, first)).model(), "float.onnx", save_as_external_data=True, location="float.data")
    quantizer = MatMulNBitsQuantizer("float.onnx", block_size=32, is_symmetric=True)
    quantizer.process()
    model = quantizer.model.model
    onnx.save(model, "int4.onnx")
    [node] = [each for each in model.graph.node if each.name == "layer5_Q4"]
    [scales] = [each for each in model.graph.initializer if each.name == node.input[2]]
    scales.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(scales), scales.name))
    onnx.save(model, "broken.onnx")


def test_onnx_in_blocks_gives_the_same_figures():
    save_layers(128, 8)
    plain, streamed = both_ways("compare", "float.onnx", "int4.onnx", expect="match", reference=ON_ONNX)
    assert streamed.outputs[0]["max_abs"] == plain.outputs[0]["max_abs"]
    _, located = both_ways("locate", "float.onnx", "broken.onnx", expect="mismatch", reference=ON_ONNX)
    assert located.culprits == [["layer5_Q4"]]


def test_blocks_keep_sequences_whole_and_give_every_kind_of_output():
    net = Net()
    x = net.MatMul(net.input("x", ["batch", 128]), net.weight(128, 128))
    early, parts = net.Relu(x), net.SequenceConstruct(x, net.Neg(x))
    for layer in range(8):
        x = net.Tanh(net.MatMul(x, net.Transpose(net.weight(128, 128))))
        x = net.Add(x, net.SequenceAt(parts, 1)) if layer == 3 else x
    net.ending(x, early, net.Neg(net.weight(4))).save("a.onnx")
    same = ["--test", "onnxruntime:opt=none", "--atol", 0]
    both_ways("compare", "a.onnx", *same, expect="match", reference=ON_ONNX)
    both_ways("compare", "a.onnx", expect="match", reference=ON_ONNX)


@pytest.mark.cold
def test_it_starts_by_itself_when_memory_is_short():
    save_layers(2048, 32)
    megabytes = Path("float.data").stat().st_size / 1e6
    arguments = ["float.onnx", "broken.onnx", "--samples", "1", "--memory", "400M"]
    assert megabytes > 500
    assert measure.Job("locate", [[PROGRAM, "locate", *arguments]], Path.cwd(), 1).run(True) < megabytes
    assert re.search("was streamed.*layer5_Q4|layer5_Q4.*was streamed", Path("log.txt").read_text(), re.DOTALL)
    result = twinrun("compare", *arguments, "--ref", ON_ONNX + "stream=off", expect=3)
    assert "passed its limit" in result.comparison["error"]["message"]


def test_a_worker_reports_how_far_its_pass_has_come(llama):
    arguments = [llama / "original", llama / "f32.gguf", *prompts(ggufs.PROMPTS), "--quick", "--ref", "torch:stream=on"]
    status, shown = shown_on_terminal("compare", *arguments)
    assert (status, "Streaming the reference, pass 1" in shown) == (0, True)


def test_what_cannot_be_streamed_is_refused_with_the_reason():
    net = Net()
    net.ending(net.Relu(net.input("x", [4]))).save("a.onnx")
    assert "opt=none" in twinrun("compare", "a.onnx", "--ref", "onnxruntime:stream=on", expect=2).error["message"]
    assert "initializers" in twinrun("compare", "a.onnx", "--ref", ON_ONNX + "stream=on", expect=2).error["message"]
    assert "runs whole" in twinrun("compare", "a.onnx", "--test", ON_ONNX + "stream=on", expect=2).error["message"]
