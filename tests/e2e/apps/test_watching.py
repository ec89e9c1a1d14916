"""Every runtime is watched in each way that programs call it, with real programs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import converters
import twinrun as api
from harness import PROGRAM, ROOT, twinrun, wait_until
from media import export
from programs import causes, python, stages

pytestmark = pytest.mark.slow

NATIVE = PROGRAM.parent.parent / "plugins"
READ = "x = np.fromfile(sys.argv[1], 'f')[None] * np.float32(sys.argv[2] if len(sys.argv) > 2 else 1)\n"
PRINT = "\nprint(*(f'{each:.6f}' for each in np.ravel(y) * float(sys.argv[3] if len(sys.argv) > 3 else 1)))"
ORT = "import onnxruntime as ort; s = ort.InferenceSession('net.onnx')\n"
OPENVINO = (
    "import openvino as ov; m = ov.Core().compile_model('net.onnx', 'CPU', {'INFERENCE_PRECISION_HINT': 'f32'})\n"
)
LITERT = "from ai_edge_litert.interpreter import Interpreter; i = Interpreter('net.tflite'); i.allocate_tensors()\n"
IN_PYTHON = {
    "run": ORT + "y = s.run(['y'], {'x': x})[0]",
    "bytes": "import onnxruntime as ort\n"
    "y = ort.InferenceSession(open('net.onnx', 'rb').read()).run(None, {'x': x})[0]",
    "values": ORT + "y = s.run_with_ort_values(None, {'x': ort.OrtValue.ortvalue_from_numpy(x)})[0].numpy()",
    "binding": ORT + "b, buffer, y = s.io_binding(), x * 0, np.zeros((1, 4), 'f')\n"
    "b.bind_input('x', 'cpu', 0, np.float32, [1, 8], buffer.ctypes.data)\n"
    "b.bind_output('y', 'cpu', 0, np.float32, [1, 4], y.ctypes.data); buffer[:] = x; s.run_with_iobinding(b)",
    "async": "import onnxruntime as ort, queue; o, q = ort.SessionOptions(), queue.Queue()\n"
    "o.intra_op_num_threads = 2\n"
    "s = ort.InferenceSession('net.onnx', o)\n"
    "s.run_async(['y'], {'x': x}, lambda out, data, error: q.put(out[0]), None); y = q.get()",
    "child": "import multiprocessing as mp\ndef f(x):\n  " + ORT + "  return s.run(None, {'x': x})[0]\n"
    "with mp.get_context('fork').Pool(1) as pool: y = pool.apply(f, [x])",
    "openvino": OPENVINO + "y = m(x)[0]",
    "openvino beside cv2": "import cv2\n"
    + OPENVINO
    + "r = m.create_infer_request(); r.start_async([x]); r.wait(); y = r.results[0]",
    "openvino queue": OPENVINO + "q, y = ov.AsyncInferQueue(m, 2), []\n"
    "q.set_callback(lambda r, _: y.append(r.get_output_tensor().data.copy())); q.start_async([x]); q.wait_all()",
    "opencv": "import cv2; n = cv2.dnn.readNet('net.onnx'); n.setInput(x); y = n.forward(['y'])[0]",
    "litert": LITERT + "i.set_tensor(i.get_input_details()[0]['index'], x); i.invoke()\n"
    "y = i.get_tensor(i.get_output_details()[0]['index'])",
    "litert compiled": "from ai_edge_litert.compiled_model import CompiledModel as C; m = C.from_file('net.tflite')\n"
    "a, b = m.create_input_buffers(0), m.create_output_buffers(0); a[0].write(x); m.run_by_index(0, a, b)\n"
    "y = b[0].read(4, np.float32)",
    "ncnn": "import ncnn; n = ncnn.Net(); n.opt.use_fp16_storage = n.opt.use_fp16_packed = False\n"
    "n.load_param('net.ncnn.param'); n.load_model('net.ncnn.bin')\n"
    "with n.create_extractor() as e: e.input('in0', ncnn.Mat(x[0]).clone()); y = np.array(e.extract('out0')[1])",
    "torch": "import torch; y = torch.jit.load('net.pt')(torch.from_numpy(x)).detach().numpy()",
    "marks": "import twinrun; y = twinrun.mark_output('y', twinrun.mark_input('x', x).reshape(1, 4, 2).sum(2) / 2)",
}
IN_C = [
    *(f"onnxruntime_app {way}" for way in ("thread", "binding", "async", "memory", "warm")),
    "onnxruntime_loading_app binding",
    *(f"openvino_app {way}" for way in ("read", "wait", "callback")),
    *(f"opencv_app {way}" for way in ("one", "names")),
]


def halves():
    module = torch.nn.Sequential(torch.nn.Linear(8, 4, bias=False)).eval().requires_grad_(False)
    module[0].weight.copy_(torch.eye(4).repeat_interleave(2, 1) / 2)
    return module


@pytest.fixture
def reference():
    torch.onnx.export(halves(), (torch.zeros(1, 8),), "net.onnx", input_names=["x"], output_names=["y"], dynamo=False)
    Path("rows").mkdir()
    for index in range(3):
        np.random.default_rng(index).standard_normal(8, np.float32).tofile(f"rows/{index}.bin")
    return f"{NATIVE}/onnxruntime_app thread net.onnx {{input}}"


def check_watched(reference, app):
    """With a fault before the network and one after it, only the reference's tensors in the app can tell them apart."""
    plain = subprocess.run(shlex.split(app.replace("{input}", "rows/0.bin")), capture_output=True, check=True).stdout
    twinrun("watch", "--save", "saved", "--inputs", "rows/0.bin", app, expect=0)
    assert Path("saved/000000/printed.txt").read_bytes() == plain
    assert stages(twinrun("apps", reference, app, "--inputs", "rows/0.bin", expect="match")) == "mmm"
    result = twinrun("apps", reference, f"{app} 2 3", "--inputs", "rows", expect="mismatch")
    assert (stages(result), causes(result)) == ("xmx", ["output_scale"])
    assert "3 times" in result.comparison["causes"][0]["evidence"]


@pytest.mark.parametrize("way", IN_PYTHON)
def test_a_python_program_is_watched(reference, way):
    example = [np.zeros((1, 8), np.float32)]
    if way.startswith("litert"):
        converters.onnx_to_litert("net.onnx", "net")
    if way == "ncnn":
        converters.to_ncnn(halves(), example, "net")
    torch.jit.script(halves()).save("net.pt")
    check_watched(reference, python(READ + IN_PYTHON[way] + PRINT))


@pytest.mark.parametrize("program", IN_C)
def test_a_native_program_is_watched(reference, program):
    check_watched(reference, f"{NATIVE}/{program} net.onnx {{input}}")


def test_a_plugin_that_a_program_loads_is_watched(reference):
    [library] = Path(sys.prefix).glob("lib/python3.12/site-packages/openvino/libs/libopenvino_c.so*")
    code = f"""
import ctypes as c
ov, (core, model, request, tensor, data) = c.CDLL({str(library)!r}), (c.c_void_p() for _ in range(5))
def values(get, count):
    get(request, c.byref(tensor)); ov.ov_tensor_data(tensor, c.byref(data))
    return np.ctypeslib.as_array(c.cast(data, c.POINTER(c.c_float)), [count])
ov.ov_core_create(c.byref(core))
hint = b'INFERENCE_PRECISION_HINT', b'f32'
ov.ov_core_compile_model_from_file(core, b'net.onnx', b'CPU', c.c_size_t(2), c.byref(model), *hint)
ov.ov_compiled_model_create_infer_request(model, c.byref(request))
values(ov.ov_infer_request_get_input_tensor, 8)[:] = x[0]
ov.ov_infer_request_infer(request)
y = values(ov.ov_infer_request_get_output_tensor, 4)"""
    check_watched(reference, python(READ + code + PRINT))


@pytest.mark.parametrize("language", [["gcc", "-std=c99", "-xc"], ["g++", "-std=c++11", "-xc++"]])
def test_one_header_marks_any_other_runtime(reference, language):
    shutil.copy(ROOT / "include/twinrun_mark.h", ".")
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I.", "-o", "marked"]
    subprocess.run([*language, ROOT / "tests/plugins/marked_app.c", *flags], check=True)
    for arguments, expected in {"": "mmm", "2": "xmm", "1 0.6": "mxm", "2 0.6": "xxm"}.items():
        result = twinrun("apps", reference, f"./marked {{input}} {arguments}", "--inputs", "rows", expect=None)
        assert stages(result) == expected
    assert all(result.comparison["stages"][name]["cost"] for name in ("preprocessing", "network"))
    assert subprocess.run(["./marked", "rows/0.bin"], capture_output=True).stdout.count(b"\n") == 4


def test_the_programs_own_start_is_kept(reference, monkeypatch):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("import builtins; builtins.GAIN = 1")
    code = "import os; assert not any('twinrun_watch' in each for each in sys.path); assert os.environ['A'] == 'b c'\n"
    app = python(READ + code + IN_PYTHON["run"] + " * GAIN" + PRINT)
    twinrun("apps", reference, f"PYTHONPATH=own 'A=b c' {app}", "--inputs", "rows", expect="match")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("print('the last words', flush=True); import os; os.abort()", "crashed (Aborted) on 0.bin"),
        ("sys.exit('the last words')", "exited with status 1"),
        ("print('the last words', flush=True); import time; time.sleep(60)", "raise --timeout"),
        ("print('the last words')", "mark its tensors"),
    ],
)
def test_a_program_that_gives_no_answer_is_named_with_its_log(reference, code, words):
    start = "import subprocess; child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
    start += "print(child.pid, file=open('pid', 'w'), flush=True)\n"
    error = twinrun("apps", reference, python(start + code), "--inputs", "rows", "--timeout", "3", expect=3).error
    assert words in error["message"]
    assert "the last words" in error["log"]
    wait_until(lambda: not Path("/proc", Path("pid").read_text().strip()).exists())


@pytest.mark.parametrize("name", ["a b; touch hit.bin", "$(touch hit).bin", "-x.bin", "{output}'\".bin", "é日本.bin"])
def test_file_names_stay_text(reference, name):
    shutil.copy("rows/0.bin", name)
    in_shell = shlex.join(["sh", "-c", reference])
    twinrun("apps", reference, in_shell, f"--inputs={name}", expect="match")
    assert not list(Path().glob("hit*"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a {input} | head", "--inputs", "rows"], "sh -c"),
        (["", "--inputs", "rows"], "has no command"),
        (["a {input}", "--inputs", "absent"], "no such file"),
        (["rows", "--inputs", "rows"], "without watch.json"),
        (["a {input}", "--inputs", "rows", "--format", "xywh"], "--format takes"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(reference, arguments, words):
    assert words in twinrun("apps", "touch ran", *arguments, expect=2).error["message"]
    assert not Path("ran").exists()


def test_a_saved_run_is_judged_elsewhere_down_to_its_layer(reference):
    wrong = halves()
    wrong[0].weight[1] *= 1.5
    Path("board").mkdir()
    export(wrong, (1, 8), "board/wrong.onnx", inputs=["x"])
    app = python(READ + IN_PYTHON["run"].replace("net.onnx", "board/wrong.onnx").replace("['y']", "None") + PRINT)
    [network] = api.watch(f"{app} 2", save="board/run", inputs="rows").json["networks"]
    assert (network["runtime"], network["model"], network["calls"]) == ("onnxruntime", "wrong.onnx", 3)
    os.rename("board/run", "moved")
    shutil.rmtree("board")
    result = twinrun("apps", reference, "moved", "--inputs", "rows", expect="mismatch")
    assert (stages(result), result.culprits) == ("xxm", [["/0/MatMul"]])
    subprocess.run(
        [PROGRAM, "watch", "--save", "original", "--inputs", "rows", "--", *shlex.split(reference)], check=True
    )
    assert stages(twinrun("apps", "original", "moved", "--inputs", "rows", expect="mismatch")) == "xii"
    twinrun("apps", "original", "original", "--inputs", "rows", expect="match")


def test_a_saved_run_is_refused_if_it_does_not_fit(reference):
    twinrun("watch", "--save", "saved", "--inputs", "rows", reference, expect=0)
    assert "is in use" in twinrun("watch", "--save", "rows", "--inputs", "rows", reference, expect=2).error["message"]
    index = json.loads(Path("saved/watch.json").read_text())

    def refusal():
        return twinrun("apps", reference, "saved", "--inputs", "rows", expect=2).error["message"]

    for change, words in [({"version": 2}, "Upgrade twinrun"), ({"runs": 3}, "is damaged")]:
        Path("saved/watch.json").write_text(json.dumps(index | change))
        assert words in refusal()
    Path("saved/watch.json").write_text(json.dumps(index))
    Path("saved/000001/calls/1/out0.npy").write_bytes(b"\x93NUMPY")
    assert "out0.npy" in refusal()
    Path("rows/1.bin").write_bytes(bytes(32))
    assert "1.bin, which has other contents" in refusal()


def test_a_run_of_format_version_1_opens():
    folder = ROOT / "tests/e2e/released/watch_v1"
    result = twinrun("apps", folder / "reference", folder / "app", "--inputs", folder / "row.bin", expect="mismatch")
    assert (stages(result), causes(result)) == ("mmx", ["output_scale"])
