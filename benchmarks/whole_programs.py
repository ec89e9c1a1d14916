"""`watch` and `apps`, beside the programs' own runs: ResNet-18 on a folder of 200 pictures, and on 2, one at a time.

usage: whole_programs.py [watched] [whole_job]
"""

from __future__ import annotations

import shlex
import shutil
import sys

import torch
from PIL import Image

from measure import FOLDER, ROOT, Job, race, run_parts

sys.path.append(str(ROOT / "examples"))
import pretrained

HERE = FOLDER / "programs"
TWINRUN = ROOT / "build/bin/twinrun"
REFERENCE = [sys.executable, str(ROOT / "examples/apps/predict.py"), "net.pt2"]
APP = [sys.executable, str(ROOT / "examples/apps/app.py"), "net.onnx"]
# How a program gets the pictures, and their folder.
WAYS = {"{inputs}": "many", "{input}": "few"}


def prepare() -> None:
    if (HERE / "net.onnx").exists():
        return
    paths = pretrained.picture_paths()
    for folder, count in {"many": 200, "few": 2}.items():
        (HERE / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            picture = Image.open(paths[index % len(paths)]).convert("RGB").rotate(index)
            picture.resize((640, 480 - index % 3 * 40)).save(HERE / folder / f"{index:03}.jpg")
    network = pretrained.resnet(18)
    torch.export.save(torch.export.export(network, (torch.zeros(1, 3, 224, 224),)), HERE / "net.pt2")
    pretrained.export_onnx(network, HERE / "net.onnx")


def plain_runs(program: list[str], way: str) -> list[list[str]]:
    given = [HERE / WAYS[way]] if way == "{inputs}" else sorted((HERE / WAYS[way]).iterdir())
    return [[*program, str(each)] for each in given]


def watched() -> None:
    prepare()
    for name, program in {"PyTorch": REFERENCE, "ONNX Runtime": APP}.items():
        for way, folder in WAYS.items():
            command = [str(TWINRUN), "watch", "--save", "saved", "--inputs", folder, "--", *program, way]
            ours = Job("twinrun watch", [["rm", "-rf", "saved"], command], HERE)
            race(Job(f"the {name} program with {way}", plain_runs(program, way), HERE), [(ours, 1 / 1.15)], 3)
    shutil.rmtree(HERE / "saved")


def whole_job() -> None:
    prepare()
    for way, folder in WAYS.items():
        command = [str(TWINRUN), "apps", shlex.join([*REFERENCE, way]), shlex.join([*APP, way]), "--inputs", folder]
        both = Job(f"both programs with {way}", plain_runs(REFERENCE, way) + plain_runs(APP, way), HERE)
        race(both, [(Job("twinrun apps", [command], HERE), 1 / 1.5)], 3)


if __name__ == "__main__":
    run_parts([watched, whole_job])
