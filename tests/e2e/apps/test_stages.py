"""Each stage is judged alone, however the programs are laid out."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import yaml
from onnxruntime.transformers.float16 import convert_float_to_float16
from PIL import Image

import programs
import twinrun as api
from harness import twinrun
from media import export, inputs_seen
from programs import IMAGENET, USUAL, causes, command, detector, python, stages

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _files():
    programs.save_detector()
    programs.save_photos()


def compare(reference, test, **options):
    return api.apps(reference, test, inputs="photos", **{"format": "xyxy", **options})


def stage(result, name):
    return result.json["comparisons"][0]["stages"][name]


def test_a_fault_in_each_stage_is_found_and_weighed():
    programs.save_detector("wrong.onnx", 1.5)
    app = command(channels="bgr", model="wrong.onnx", across=True)
    result = twinrun("apps", command(), app, "--inputs", "photos", "--format", "xyxy", expect="mismatch")
    assert (stages(result), causes(result), result.culprits) == ("xxx", ["input_channel_order", "nms"], [["/1/Conv"]])
    assert "ignores classes" in stage(result, "postprocessing")["reason"]
    photos = list(Path("photos").iterdir())
    kept, all_ = (sum(len(detector(across=across)(each)) for each in photos) for across in (True, False))
    boxes = stage(result, "postprocessing")["cost"]
    assert f"of {all_} boxes" in boxes
    assert int(boxes.split()[3]) - int((boxes.partition("adds ")[2] or "0").split()[0]) == all_ - kept
    assert all("the app loses" in stage(result, name)["cost"] for name in ("preprocessing", "network"))


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("fit", ["letterbox", "corner", "crop"])
def test_a_program_that_undoes_its_own_framing_has_no_fault_after_the_network(fit, clip):
    result = compare(detector(clip=clip), detector(fit=fit, clip=clip))
    assert (stages(result), causes(result)) == ("xmm", ["input_geometry"])


def test_one_grey_level_is_no_fault():
    result = compare(detector(), detector(in_floats=True))
    assert (result.verdict, stages(result), stage(result, "result")["verdict"]) == ("match", "mmm", "mismatch")
    assert stages(compare(detector(), detector(mean=3))) == "xmm"


def test_a_preparation_that_is_not_known_gets_no_cause():
    def blurring(path):
        tensor, place = programs.prepare(path, USUAL)
        return programs.decode(programs.maps_of(np.sqrt(tensor), USUAL)[0], place, USUAL)

    result = compare(detector(), blurring)
    assert (stages(result), causes(result)) == ("xmm", [])
    assert "No known recipe gives the app's" in str(result)


@pytest.mark.parametrize(
    "settings",
    [
        {"fit": "letterbox", "filter": "opencv area", "channels": "bgr"},
        {"fit": "corner", "pad": 0, "filter": "pillow lanczos", "exif": False, "mean": 127.5, "std": 127.5},
        {"fit": "crop", "filter": "pillow bilinear", **IMAGENET},
    ],
)
def test_eval_makes_the_programs_tensors_from_its_recipe(settings):
    compare(detector(), detector(**settings), recipes="recipes")
    for name, own in {"reference": {}, "test": settings}.items():
        seen = inputs_seen({**yaml.safe_load(Path(f"recipes/{name}.yaml").read_text()), "data": "photos"})
        expected = [programs.prepare(each, USUAL | own)[0] for each in sorted(Path("photos").iterdir())]
        np.testing.assert_allclose(seen, expected, atol=1e-4)


FOLDER_APP = """
import json, pathlib
from concurrent.futures import ThreadPoolExecutor
s = programs.USUAL | json.loads(sys.argv[3])
paths = sorted(pathlib.Path(sys.argv[1]).iterdir(), reverse=True)
programs.maps_of(np.zeros((1, 3, 128, 128), 'f'), s)
def detect(batch):
    tensors, places = zip(*(programs.prepare(each, s) for each in batch))
    return [programs.decode(*each, s) for each in zip(programs.maps_of(np.concatenate(tensors), s), places)]
batches = [paths[:3], paths[3:]] if s.get('batches') else [[each] for each in paths]
for path, rows in zip(paths, (rows for found in ThreadPoolExecutor(4).map(detect, batches) for rows in found)):
    if sys.argv[2] == 'print':
        print(f'{path}:'), np.savetxt(sys.stdout, rows, '%.4f')
    elif sys.argv[2] == 'frames':
        [print(path.name, *each) for each in rows]
    else:
        np.save(sys.argv[2] + path.stem, rows)
"""


@pytest.mark.parametrize("batches", ["true", "false"])
@pytest.mark.parametrize("output", ["print", "frames", "{output}/"])
def test_a_program_may_read_a_whole_folder_in_any_order(output, batches):
    options = {"test_columns": "frame,x1,y1,x2,y2,score,class"} if output == "frames" else {}

    def app(more):
        return python(FOLDER_APP, "{inputs}", output, f'{{"batches": {batches}{more}}}')

    assert stages(compare(detector(), app(""), **options)) == "mmm"
    result = compare(detector(), app(', "fit": "letterbox", "threshold": 0.7'), **options)
    assert (stages(result), causes(result)) == ("xmx", ["input_geometry", "score_threshold"])


def classifier(seed=0, last=()):
    torch.manual_seed(seed)
    nn = torch.nn
    layers = nn.Conv2d(3, 6, 5, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 12)
    module = nn.Sequential(*layers, *last).eval().requires_grad_(False)
    module[4].weight *= 10
    return module


def classifying(model, finish=lambda scores: scores.softmax(0), **settings):
    session = onnxruntime.InferenceSession(model) if isinstance(model, str) else None

    def classify(path):
        tensor = programs.prepare(path, USUAL | settings)[0]
        scores = session.run(None, {"input": tensor})[0] if session else model(torch.from_numpy(tensor))
        return finish(torch.as_tensor(scores)[0])

    return classify


def test_a_module_in_a_script_is_located_by_its_source():
    wrong = classifier()
    wrong[0].bias += 0.2
    export(wrong, (1, 3, 128, 128), "wrong.onnx")
    torch.save(classifier().state_dict(), "weights.pt")
    script = """
import torch
from torch import nn
class Net(nn.Sequential):
    def forward(self, pixels):
        features = self[0](pixels)
        return {'scores': self[4](self[3](self[2](features.relu()))), 'features': features}
net = Net(nn.Conv2d(3, 6, 5, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 12)).eval()
net.load_state_dict(torch.load('weights.pt'))
with torch.inference_mode():
    print(net(torch.from_numpy(programs.prepare(sys.argv[1], programs.USUAL)[0]))['scores'][0].softmax(0))"""
    result = api.apps(python(script), classifying("wrong.onnx"), inputs="photos/0.png")
    [culprit] = result.comparisons[0].culprits
    assert (stages(result), Path(culprit.source.file).name, culprit.source.line) == ("mxm", "app.py", 9)


def test_a_quantized_network_is_judged_by_its_layers():
    export(classifier(), (1, 3, 128, 128))
    onnx.save(convert_float_to_float16(onnx.load("net.onnx"), keep_io_types=True), "fp16.onnx")
    result = api.apps(classifying(classifier()), classifying("fp16.onnx"), inputs="photos")
    assert (result.verdict, stages(result)) == ("match", "mmm")
    assert "nodes" in [check["name"] for check in result.comparisons[0].json["checks"]]


def test_a_setting_of_the_runtime_is_not_taken_for_the_models():
    def in_bf16(path):
        with torch.autocast("cpu", torch.bfloat16):
            return classifying(module, lambda scores: scores.float().softmax(0))(path)

    module = classifier()
    result = api.apps(classifying(export(classifier(), (1, 3, 128, 128))), in_bf16, inputs="photos")
    assert (stages(result)[:2], causes(result), result.comparisons[0].culprits) == ("mx", ["reduced_precision"], [])


def best(scores):
    return [
        (f"class{index}", round(value, 4))
        for value, index in zip(*map(torch.Tensor.tolist, scores.topk(3)), strict=True)
    ]


@pytest.mark.parametrize(
    ("finish", "expected", "words"),
    [
        (lambda scores: best(scores.softmax(0)), [], "the same result"),
        (best, ["activation"], "outputs as they are"),
        (lambda scores: best(scores.softmax(0).softmax(0)), ["activation"], "taken twice"),
        (lambda scores: best(scores.softmax(0).roll(1)), [], "class"),
    ],
)
def test_the_best_few_classes_show_their_activation(finish, expected, words):
    model = export(classifier(), (1, 3, 128, 128))
    result = api.apps(
        classifying(model, lambda scores: best(scores.softmax(0))), classifying(model, finish), inputs="photos"
    )
    assert (causes(result), stages(result)) == (expected, "mmm" if words == "the same result" else "mmx")
    assert words in str(result)


def test_a_label_does_not_hide_a_wrong_network():
    wrong = classifier()
    wrong[4].weight *= 1.01
    models = export(classifier(), (1, 3, 128, 128)), export(wrong, (1, 3, 128, 128), "wrong.onnx")
    result = api.apps(
        *(classifying(each, lambda scores: f"class{scores.argmax()}") for each in models), inputs="photos"
    )
    assert (result.verdict, stages(result), stage(result, "result")["verdict"]) == ("mismatch", "mxm", "match")


def test_an_export_may_take_in_the_steps_around_the_network():
    class Scaling(torch.nn.Module):
        def forward(self, pixels):
            return pixels / 255

    reference = classifying(export(classifier(), (1, 3, 128, 128)))
    export(classifier(last=[torch.nn.Softmax(1)]), (1, 3, 128, 128), "soft.onnx")
    export(torch.nn.Sequential(Scaling(), classifier()), (1, 3, 128, 128), "raw.onnx")
    assert api.apps(reference, classifying("soft.onnx", lambda scores: scores), inputs="photos").verdict == "match"
    assert api.apps(reference, classifying("soft.onnx"), inputs="photos").verdict == "mismatch"
    assert api.apps(reference, classifying("raw.onnx", std=1), inputs="photos").verdict == "match"
    assert api.apps(reference, classifying("raw.onnx"), inputs="photos").verdict == "mismatch"
    result = api.apps(reference, classifying("raw.onnx", std=1, filter="opencv area"), inputs="photos")
    assert causes(result) == ["input_resize"]


def test_steps_that_the_export_has_taken_in_are_not_blamed_for_another_fault():
    model = export(classifier(), (1, 3, 128, 128))
    export(classifier(last=[torch.nn.Softmax(1)]), (1, 3, 128, 128), "soft.onnx")
    result = api.apps(
        classifying(model), classifying("soft.onnx", lambda scores: scores, channels="bgr"), inputs="photos"
    )
    assert (stages(result), causes(result)) == ("xmm", ["input_channel_order"])


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_runtime_may_do_the_preprocessing(is_reversed):
    import openvino

    model, core = export(classifier(), (1, 3, 128, 128)), openvino.Core()
    steps = openvino.preprocess.PrePostProcessor(core.read_model(model))
    steps.input().tensor().set_element_type(openvino.Type.u8)
    steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)

    def app(path):
        settings = USUAL | {"std": 1, "channels": "bgr" if is_reversed else "rgb"}
        compiled = core.compile_model(built, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return torch.tensor(compiled(programs.prepare(path, settings)[0].astype(np.uint8))[0][0]).softmax(0)

    built = steps.build()
    result = api.apps(classifying(model), app, inputs="photos")
    assert (result.verdict, causes(result)) == ("mismatch" if is_reversed else "match", [])


@pytest.mark.parametrize(
    ("reference", "app", "words"),
    [
        (lambda scores: float(scores.softmax(0)[0]) / 3, lambda scores: 0, "the app gives"),
        (lambda scores: scores.reshape(3, 4).numpy(), lambda scores: scores.reshape(2, 6).numpy(), "an array of [2,6]"),
    ],
)
def test_a_result_is_not_excused_by_how_it_is_written(reference, app, words):
    model = export(classifier(), (1, 3, 128, 128))
    result = api.apps(classifying(model, reference), classifying(model, app), inputs="photos")
    assert (stages(result), words in str(result)) == ("mmx", True)


@pytest.mark.parametrize(("error", "letter"), [(0, "m"), (5e-5, "i"), (1e-2, "x")])
def test_behind_marks_a_small_error_may_be_rounding(error, letter):
    def marked(share):
        def run(path):
            pixels = api.mark_input("pixels", programs.prepare(path, USUAL)[0]).ravel()[:2000]
            noise = np.random.default_rng(0).normal(size=2000).astype("f")
            return api.mark_output("scores", pixels * (1 + share * noise)).argmax() >= 0

        return run

    assert stages(api.apps(marked(0), marked(error), inputs="photos"))[1] == letter


def test_a_division_by_256_is_no_rounding():
    model = export(classifier(), (1, 3, 128, 128))
    result = api.apps(classifying(model), classifying(model, std=256), inputs="photos")
    assert (stages(result), causes(result)) == ("xmm", ["input_scale"])
    assert "0.9961 times" in str(result)


def test_a_call_that_the_app_leaves_out_is_no_warm_up():
    session = onnxruntime.InferenceSession(export(classifier(), (1, 3, 128, 128)))

    def program(before=False, after=False):
        def run(path):
            tensor = programs.prepare(path, USUAL)[0]
            noise = np.random.default_rng(0).random(tensor.shape, "f")
            for each in [noise] * before + [tensor] + [tensor[..., ::-1].copy()] * after:
                session.run(None, {"input": each})
            return "cat"

        return run

    assert api.apps(program(), program(before=True), inputs="photos").verdict == "match"
    assert stages(api.apps(program(after=True), program(), inputs="photos"))[0] == "x"


def test_another_padding_value_hides_no_shift_of_the_boxes():
    shifted = detector(fit="letterbox", pad=0, shift=0.1)
    result = api.apps(detector(fit="letterbox"), shifted, inputs="photos", format="xyxy")
    assert (stages(result), causes(result)) == ("xmx", ["input_geometry", "scale_offset"])


def test_json_on_one_line_is_split_by_the_names_in_it():
    export(classifier(), (1, 3, 128, 128))
    script = """
import json, pathlib
found = [{'file': path.name, 'best': int(programs.maps_of(programs.prepare(path, s)[0], s).argmax())}
         for s in [programs.USUAL | {'model': 'net.onnx'}] for path in sorted(pathlib.Path(sys.argv[1]).iterdir())]
print(json.dumps(found, indent=int(sys.argv[2]) or None))"""
    twinrun(
        "apps", python(script, "{inputs}", "2"), python(script, "{inputs}", "0"), "--inputs", "photos", expect="match"
    )


@pytest.mark.parametrize("is_masked", [True, False])
def test_padding_after_the_tokens_is_right_if_it_is_masked(is_masked):
    Path("text.txt").write_text("3 1 4 1 5")
    table = torch.nn.EmbeddingBag(8, 6, mode="sum", padding_idx=0 if is_masked else None).requires_grad_(False)

    def program(padding):
        return lambda path: table(torch.tensor([[*map(int, Path(path).read_text().split()), *[0] * padding]]))

    assert api.apps(program(0), program(3), inputs="text.txt").verdict == ("match" if is_masked else "mismatch")


def test_a_printed_time_is_not_blamed_on_the_postprocessing():
    import time

    model = export(classifier(), (1, 3, 128, 128))
    timed = classifying(model, lambda scores: [*scores.tolist(), time.perf_counter_ns()])
    result = api.apps(timed, timed, inputs="photos")
    assert (result.verdict, stages(result)) == ("inconclusive", "mmi")
    assert "changes from run to run" in str(result)


def test_a_second_network_is_judged_on_the_same_boxes():
    second = onnxruntime.InferenceSession(export(classifier(), (1, 3, 32, 32), "second.onnx"))

    def pipeline(channels=1, **settings):
        def run(path):
            found = []
            for box in detector(**settings)(path)[:3]:
                part = np.array(Image.open(path).crop(box[:4].round()).resize((32, 32)))[..., ::channels]
                found.append(second.run(None, {"input": part.transpose(2, 0, 1)[None].astype("f") / 255})[0][0])
            return found

        return run

    assert api.apps(pipeline(), pipeline(), inputs="photos").verdict == "match"
    result = api.apps(pipeline(), pipeline(filter="opencv nearest"), inputs="photos")
    assert (stages(result), causes(result)) == ("xmm", ["input_resize"])
    result = api.apps(pipeline(), pipeline(-1, filter="opencv nearest"), inputs="photos")
    assert (stages(result), causes(result)) == ("xmm", ["input_channel_order", "input_resize"])
    assert api.apps(pipeline(), lambda path: (detector()(path), "none")[1], inputs="photos").verdict == "mismatch"


class Heights(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, points, cells):
        return (self.layer(points).amax(1) * (1 + cells[:, :1])).amax(0, keepdim=True) + points.sum() / 1e4


def lidar(most_pillars=4000, most_points=8, reach=40, intensity=1, backwards=False, size=1.0, swapped=False):
    module = Heights().eval().requires_grad_(False)

    def run(path):
        pillars = {}
        for point in np.fromfile(path, "f").reshape(-1, 4) * np.float32([1, 1, 1, intensity]):
            cell = int(point[0] // size), int(point[1] // size)
            if point[0] < reach and (cell in pillars or len(pillars) < most_pillars):
                pillars.setdefault(cell, []).append(point)
        cells = sorted(pillars, reverse=backwards)
        points = np.zeros((len(cells), 8, 4), "f")
        for row, cell in zip(points, cells, strict=True):
            kept = pillars[cell][:most_points][:: -1 if backwards else 1]
            row[: len(kept)] = kept
        return module(torch.from_numpy(points), torch.tensor(cells).flip(1) if swapped else torch.tensor(cells))

    return run


@pytest.mark.parametrize(
    ("settings", "expected", "words"),
    [
        ({"backwards": True}, [], "in another order"),
        ({"most_pillars": 333, "backwards": True}, ["pillar_cap"], "333 pillars"),
        ({"most_points": 3}, ["point_cap"], "keeps 3 points"),
        ({"intensity": 255, "most_pillars": 300}, ["input_scale", "pillar_cap"], "255 times"),
        ({"reach": 20}, [], "Compare their ranges"),
        ({"size": 1.25}, [], "another grid"),
        ({"swapped": True}, [], "differs for the same pillars"),
    ],
)
def test_pillars_are_compared_without_their_settings(settings, expected, words):
    Path("clouds").mkdir()
    for index in range(3):
        points = np.random.default_rng(index).uniform(0, [30, 20, 2, 1], (1500 + 300 * index, 4))
        points.astype("f").tofile(f"clouds/{index}.bin")
    result = api.apps(lidar(), lidar(**settings), inputs="clouds")
    assert (causes(result), stages(result)) == (expected, "mmm" if settings == {"backwards": True} else "xmm")
    assert words in str(result)
