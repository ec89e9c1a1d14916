"""What `compare` adds to PyTorch's own start, on a model that takes no time.

usage: start_up.py [tiny]
"""

from __future__ import annotations

import sys

import torch

from measure import FOLDER, Job, race, run_parts, twinrun

PEER = "import torch; torch.export.load('tiny.pt2').module()(torch.zeros(1, 16))"


def tiny() -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)).eval()
    example = (torch.zeros(1, 16),)
    torch.export.save(torch.export.export(model, example), FOLDER / "tiny.pt2")
    torch.onnx.export(model, example, FOLDER / "tiny.onnx", external_data=False, verbose=False)
    peer = Job("importing PyTorch and running it once", [[sys.executable, "-c", PEER]], FOLDER)
    race(peer, [(twinrun("compare tiny.pt2 tiny.onnx"), 1 / 1.5)], 5)


if __name__ == "__main__":
    run_parts([tiny])
