"""The docs' examples run, their links lead somewhere, and the manual stays short."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import nets
import scenes
from harness import PROGRAM, ROOT
from media import export, picture, save_picture

PAGES = {page.name: page for page in sorted((ROOT / "docs").glob("*.md"))}
MANUAL = [ROOT / "README.md", *PAGES.values()]
EXAMPLES = {name: "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)) for name, page in PAGES.items()}


def save_detections():
    labels, objects = scenes.coco_labels(5), scenes.kitti_labels(5)
    Path("instances.json").write_text(json.dumps(labels))
    scenes.write_frames("label_2", objects)
    for side in ("torch", "tensorrt"):
        found = scenes.coco_detections(labels, 10)
        for each in found:
            x, y, width, height = each["bbox"]
            each["segmentation"] = [[x, y, x + width, y, x + width, y + height, x, y + height]]
        Path(f"{side}.json").write_text(json.dumps(found))
        scenes.write_frames(side, scenes.kitti_detections(objects))


def save_dataset():
    images = nets.image(batch=200) * np.random.default_rng(0).normal(0, 4, (200, 3, 1, 1)).astype(np.float32)
    np.save("images.npy", images)
    np.save("labels.npy", onnxruntime.InferenceSession("net.onnx").run(None, {"image": images})[0].argmax(1))
    for i in range(4):
        save_picture(f"val/{i % 2}/{i}.png", picture(20, 30, i))
    Path("eval.yaml").write_text(re.findall(r"```yaml\n(.*?)```", PAGES["datasets.md"].read_text(), re.DOTALL)[0])
    Path("zoo.yaml").write_text(re.findall(r"```yaml\n(.*?)```", PAGES["suite.md"].read_text(), re.DOTALL)[0])


@pytest.mark.parametrize("page", [name for name, example in EXAMPLES.items() if example])
@pytest.mark.slow
def test_examples_run(net, page):
    nets.convert("net.onnx", "fp16")
    save_detections()
    save_dataset()
    for line in EXAMPLES[page].splitlines():
        done = subprocess.run([PROGRAM, *shlex.split(line, comments=True)[1:]], capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.slow
def test_the_readmes_commands_run(net):
    save_dataset()
    Path("samples").mkdir()
    Path("sample.npz").rename("samples/0.npz")
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 32), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    export(module, (1, 3, 224, 224), inputs=["image"])
    torch.export.save(torch.export.export(module, (torch.zeros(1, 3, 224, 224),)), "net.pt2")
    np.savez("samples/0.npz", image=np.random.default_rng(0).random((1, 3, 224, 224), np.float32))
    Path("zoo.yaml").write_text("models: [net.onnx]")
    for side in ("torch_boxes", "tensorrt_boxes"):
        scenes.write_frames(side, [[[1, 2, 0, 4, 2, 1.5, 0.3, 0, 0.9]]])
    lines = re.findall(r"^build/bin/twinrun (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(lines) > 5
    for line in lines:
        done = subprocess.run([PROGRAM, *shlex.split(line)], capture_output=True, text=True)
        # The network is not trained, so a gate on its accuracy cannot tell.
        assert done.returncode == 0 or done.stdout.startswith("INCONCLUSIVE"), f"{line}\n{done.stdout}{done.stderr}"


def test_links_lead_somewhere():
    for page in [*MANUAL, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\(([^)# ]*)#?([^) ]*)\)", page.read_text()):
            text = (page.parent / path if path else page).read_text(errors="replace")
            headings = [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", text, re.MULTILINE)
            ]
            assert not anchor or anchor in headings, f"{page.name}: {path}#{anchor}"


def test_the_pages_that_the_code_names_exist():
    for folder in ("benchmarks", "include", "python", "src", "suites", "workers"):
        for file in (ROOT / folder).rglob("*"):
            if file.suffix in (".h", ".cpp", ".py", ".yaml"):
                assert set(re.findall(r"docs/([\w-]+\.md)", file.read_text())) <= PAGES.keys(), file


def test_the_manual_stays_short():
    assert len(MANUAL) <= 30
    assert sum(len(page.read_text().split()) for page in MANUAL) <= 38_000
