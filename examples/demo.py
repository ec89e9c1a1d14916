"""A tour of twinrun on a pretrained ResNet-18. scripts/demo runs it.

usage: demo.py TWINRUN FOLDER
"""

from __future__ import annotations

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import timm
import torch

import faults
import pretrained

PICTURES = [
    "--inputs",
    "photos",
    "--mean",
    ",".join(map(str, pretrained.MEAN)),
    "--std",
    ",".join(map(str, pretrained.STD)),
]


def load_network() -> torch.nn.Module:
    try:
        return pretrained.resnet(18)
    except (OSError, RuntimeError) as error:
        print(f"The pretrained weights could not be fetched ({type(error).__name__}): using a small seeded network.")
    torch.manual_seed(0)
    model: torch.nn.Module = timm.models.ResNet(timm.models.BasicBlock, (1, 1, 2, 1), zero_init_last=False)
    return model.eval()


def prepare(folder: Path) -> None:
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    for path in pretrained.picture_paths(4):
        shutil.copy(path, folder / "photos")
    shutil.copytree(Path(__file__).parent / "apps", folder, dirs_exist_ok=True)
    network = load_network()
    torch.export.save(torch.export.export(network, (torch.zeros(1, 3, 224, 224),)), folder / "net.pt2")
    pretrained.export_onnx(network, folder / "net.onnx")
    pretrained.export_onnx(torch.nn.Sequential(network, torch.nn.Softmax(1)), folder / "extra_softmax.onnx")

    model = onnx.load(folder / "net.onnx")
    faults.flip_kernel(model, faults.find_node(model, "Conv", "layer2.0/conv2"))
    onnx.save(model, folder / "converted.onnx")

    model = onnx.load(folder / "net.onnx")
    faults.add_padded_pool(model, faults.find_node(model, "Conv", "layer3.1/conv2"))
    onnx.save(model, folder / "pooled.onnx")


def main() -> None:
    program, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    prepare(folder)
    steps = [
        (
            "Do ONNX Runtime and OpenVINO give PyTorch's answers?",
            0,
            "compare net.pt2 net.onnx --test onnxruntime --test openvino",
        ),
        ("This export has a softmax that the original lacks.", 1, "compare net.pt2 extra_softmax.onnx"),
        ("A converter flipped one kernel. Which?", 1, "locate net.onnx converted.onnx --layers"),
        ("This model is sound, and the runtime's optimiser gets it wrong.", 1, "locate pooled.onnx --repro repro"),
        ("Repair it, and leave the optimiser on.", 0, "fix pooled.onnx -o fixed.onnx"),
        (
            "The export is right, and the app's answers are still wrong. Why?",
            1,
            "apps 'python predict.py net.pt2 {inputs}' 'python app.py net.onnx {inputs} --hasty' --inputs photos",
        ),
    ]
    for number, (question, status, command) in enumerate(steps, 1):
        arguments = [
            *shlex.split(command),
            *([] if "--inputs" in command else PICTURES),
            "--html",
            f"step{number}.html",
        ]
        print(f"\n{number}. {question}\n$ twinrun {shlex.join(arguments)}\n", flush=True)
        if subprocess.run([program, *arguments], cwd=folder).returncode != status:
            sys.exit(f"That step should have ended with status {status}.")
    print(f"\nEach step wrote a report. Open {folder.resolve() / 'step3.html'} in a browser.")


if __name__ == "__main__":
    main()
