"""Pretrained networks from Hugging Face, with no tolerance given."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from PIL import Image
from torchvision import transforms

import faults
import nets
import oracles
import pretrained
from damage import damage
from harness import PROGRAM, ROOT, fake, twinrun
from media import export, predictions, save_picture

pytestmark = pytest.mark.large

BOTH_RUNTIMES = ["--test", "onnxruntime", "--test", "openvino"]


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        return self.model(image).logits


def fetched(fetch):
    try:
        return fetch()
    except (OSError, RuntimeError) as error:
        pytest.skip(f"the weights could not be fetched: {type(error).__name__}")


def exported(factory, model, dynamo=False):
    folder = factory.mktemp("model")
    torch.export.save(torch.export.export(model, (torch.zeros(1, 3, 224, 224),)), folder / "net.pt2")
    pretrained.export_onnx(model, folder / "net.onnx", dynamo)
    return folder / "net.pt2", folder / "net.onnx", ["--inputs", pretrained.save_samples(folder / "samples", 2)]


def double(model, name):
    [scales] = [each for each in model.graph.initializer if each.name == name]
    scales.CopyFrom(onnx.numpy_helper.from_array(2 * onnx.numpy_helper.to_array(scales), name))


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    model = fetched(lambda: transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))
    return exported(tmp_path_factory, Logits(model).eval(), dynamo=True)


@pytest.fixture
def minilm():
    model, words = (
        fetched(lambda name=name: hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
        for name in ("onnx/model.onnx", "tokenizer.json")
    )
    tokenizer = tokenizers.Tokenizer.from_file(words)
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(
        ["Where did my detections go?", "The engine gives other answers than the original model did."]
    )
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    np.savez("text.npz", **{name: [getattr(row, field) for row in rows] for name, field in fields.items()})
    return [model, "--inputs", "text.npz"]


def test_resnet18_matches(tmp_path_factory):
    original, export, inputs = exported(tmp_path_factory, fetched(lambda: pretrained.resnet(18)))
    twinrun("compare", original, export, *inputs, *BOTH_RUNTIMES, "--test", "iree", "--test", "opencv", expect="match")


def test_vit_matches(vit):
    original, export, inputs = vit
    twinrun("compare", original, export, *inputs, *BOTH_RUNTIMES, expect="match")


def test_minilm_matches(minilm):
    twinrun("compare", *minilm, *BOTH_RUNTIMES, expect="match")
    twinrun("compare", minilm[0], *BOTH_RUNTIMES, expect="match")


def test_minilm_matches_in_fp16_despite_its_dead_channels(minilm):
    model = optimize_model(minilm[0], "bert", num_heads=12, hidden_size=384, opt_level=0)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file("half.onnx")
    twinrun("compare", minilm[0], "half.onnx", *minilm[1:], expect="match")


def test_padded_positions_do_not_decide_on_a_published_int8_minilm(minilm):
    quantized = fetched(lambda: hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    assert "At the padded positions" in twinrun("compare", minilm[0], quantized, *minilm[1:], expect="match").notes


def test_resnet18_in_int8_is_proved_against_pytorch_and_a_doubled_scale_is_named(tmp_path_factory):
    original, export, inputs = exported(tmp_path_factory, fetched(lambda: pretrained.resnet(18)))
    calibration = nets.Calibration()
    calibration.samples = ({"image": pretrained.normalised(each)} for each in pretrained.picture_paths())
    quantize_static(export, "int8.onnx", calibration, per_channel=True, reduce_range=True)
    twinrun("compare", original, "int8.onnx", *inputs, expect="match")
    model = onnx.load("int8.onnx")
    guilty = faults.find_node(model, "Conv", "layer2.1/conv1")
    [dequantizer] = [node for node in model.graph.node if node.output[0] == guilty.input[1]]
    double(model, dequantizer.input[1])
    onnx.save(model, "wrong.onnx")
    assert guilty.name in twinrun("locate", original, "wrong.onnx", *inputs, expect="mismatch").culprits[0]


def test_smollm2_in_int4_is_proved_against_its_folder_and_a_broken_layer_is_named():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    module = fetched(lambda: transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))
    module.config.use_cache = False
    axes = {"image": {1: torch.export.Dim("length", max=512)}}
    ports = {"input_names": ["input_ids"], "output_names": ["logits"], "dynamic_shapes": axes}
    program = torch.onnx.export(Logits(module).eval(), (torch.ones(1, 8).long(),), **ports)
    quantizer = MatMulNBitsQuantizer(program.model_proto, block_size=32)
    quantizer.process()
    model = quantizer.model.model
    onnx.save(model, "int4.onnx")
    Path("prompts.txt").write_text("The capital of France is")
    options = ["--prompts", "prompts.txt", "--steps", 8]
    twinrun("compare", f"hf://{name}", "int4.onnx", *options, expect="match")
    guilty = [node for node in model.graph.node if node.op_type == "MatMulNBits"][100]
    double(model, guilty.input[2])
    onnx.save(model, "wrong.onnx")
    assert guilty.name in twinrun("locate", f"hf://{name}", "wrong.onnx", *options, expect="mismatch").culprits[0]


def test_two_faults_in_resnet50_are_found():
    model = onnx.load(pretrained.export_onnx(fetched(lambda: pretrained.resnet(50)), Path("net.onnx")))
    guilty = [
        faults.add_padded_pool(model, faults.find_node(model, "Conv", scope))
        for scope in ("layer1.1/conv3", "layer3.2/conv3")
    ]
    onnx.save(model, "net.onnx")
    result = twinrun("locate", "net.onnx", "--inputs", pretrained.save_samples(Path("samples"), 1), expect="mismatch")
    # Both places show the same faulty fusion, so they are one culprit.
    [culprit] = result.comparison["culprits"]
    assert sorted(culprit["nodes"]) == sorted(guilty[0] + guilty[1])
    assert "alike in 2 places" in culprit["detail"]
    assert any(
        each.startswith("layer3.2.conv3: MaxPool(Tensor[1,1024,16,16], kernel=3x3") for each in culprit["descriptions"]
    )


def test_a_fault_in_an_export_of_vit_is_found(vit):
    _, export, inputs = vit
    model = onnx.load(export)
    guilty = damage(
        model, [node.name for node in model.graph.node if node.op_type == "LayerNormalization"][13], "attribute"
    )
    onnx.save(model, "faulty.onnx")
    [culprit] = twinrun("locate", export, "faulty.onnx", *inputs, expect="mismatch").comparison["culprits"]
    assert culprit["nodes"] == [guilty]
    assert culprit["descriptions"][0].startswith(
        "model.vit.layers.6.layernorm_after: LayerNormalization(Tensor[1,197,768]"
    )
    assert "epsilon is 0.01" in culprit["detail"]


def test_a_faulty_kernel_in_minilm_is_found(minilm):
    guilty = faults.find_node(onnx.load(minilm[0]), "Erf", "layer.3").name
    assert twinrun("locate", *minilm, "--test", fake(nodes={guilty: "lookalike"}), expect="mismatch").culprits == [
        [guilty]
    ]


def test_the_demo_runs_without_the_weights_and_the_tutorial_can_be_followed():
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "empty"}
    done = subprocess.run(
        [sys.executable, ROOT / "examples/demo.py", PROGRAM, "demo"], env=offline, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "small seeded network" in done.stdout
    *_, repair, programs = done.stdout.split("$ twinrun")
    assert all(word in repair for word in ("Culprit", "MaxPool", "Cause"))
    assert all(words in programs for words in ("feeds BGR", "nearest filter", "Network         right", "softmax"))

    tutorial = (ROOT / "docs/tutorial.md").read_text()
    [photos] = re.findall(r'^PHOTOS="(.*)"', tutorial, re.MULTILINE)
    steps = re.findall(r"^\$ twinrun (.*)\n(?:\.\.\.\n)?(\w+)", tutorial, re.MULTILINE)
    assert len(steps) == 7
    for command, verdict in steps:
        arguments = shlex.split(command.replace("$PHOTOS", photos))
        done = subprocess.run([PROGRAM, *arguments], cwd="demo", capture_output=True, text=True)
        assert done.returncode == {"MATCH": 0, "MISMATCH": 1}[verdict], done.stdout + done.stderr


def test_eval_gives_the_scores_of_torchvisions_preprocessing(tmp_path_factory):
    model = fetched(lambda: pretrained.resnet(18))
    original, export_path, _ = exported(tmp_path_factory, model)
    files = [save_picture(f"data/{i}.jpg", Image.open(path)) for i, path in enumerate(pretrained.picture_paths())]
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(pretrained.MEAN, pretrained.STD)])
    with torch.no_grad():
        expected = model(torch.stack([prepare(Image.open(file).convert("RGB")) for file in files]))
    Path("list.txt").write_text("".join(f"{i}.jpg {best}\n" for i, best in enumerate(expected.argmax(1).tolist())))
    sides = ["--on", f"torch:model={original}", "--on", "onnxruntime", "--max-drop", 0]
    data = ["--data", "data", "--labels", "list.txt", "--preset", "imagenet", "--out", "out"]
    assert twinrun("eval", export_path, *data, *sides, expect="match").metrics["top1"] == 1
    np.testing.assert_allclose(predictions("out", 1), expected, atol=1e-4)


def test_eval_gives_detr_the_ap_of_its_own_pipeline():
    """The labels are the model's own confident boxes, moved a little."""
    name = "facebook/detr-resnet-50"
    model = fetched(lambda: transformers.AutoModelForObjectDetection.from_pretrained(name)).eval()
    processor, random = transformers.AutoImageProcessor.from_pretrained(name), np.random.default_rng(0)
    found, images = [], []
    for i, path in enumerate(pretrained.picture_paths(3)[1:]):
        image = Image.open(save_picture(f"data/{i}.png", Image.open(path).convert("RGB")))
        with torch.no_grad():
            outputs = model(**processor(image, return_tensors="pt"))
        (boxes,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        images.append({"id": i, "file_name": f"{i}.png"})
        for (x1, y1, x2, y2), score, label in zip(
            *(boxes[key].tolist() for key in ("boxes", "scores", "labels")), strict=True
        ):
            found.append({"image_id": i, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
    objects = [
        {**each, "id": i + 1, "iscrowd": 0, "area": 5000, "bbox": list(each["bbox"] * random.uniform(0.9, 1.1, 4))}
        for i, each in enumerate(found)
        if each["score"] > 0.3
    ]
    labels = {"images": images, "annotations": objects, "categories": [{"id": each} for each in range(91)]}
    Path("labels.json").write_text(json.dumps(labels))
    export(model, (1, 3, 800, 800), free=[2, 3])
    result = twinrun("eval", "net.onnx", "--data", "data", "--labels", "labels.json", "--preset", "detr", expect=0)
    assert 0.2 < result.metrics["AP"] < 0.95
    assert result.metrics["AP"] == pytest.approx(oracles.coco(labels, found).stats[0], abs=0.002)
