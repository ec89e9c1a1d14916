"""The worker that downloads a model's folder from Hugging Face, without the formats that are not wanted."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import huggingface_hub

from twinrun.workers.wire import InputError, Request, StageError, Tensor

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.tiktoken", "*.jinja"]
# The weights of what sentence-transformers puts after the network.
SMALL_FILES += ["[1-9]_*/model.safetensors", "[1-9]_*/pytorch_model.bin"]
_ENCODERS = ["encoder_model", "embed_tokens", "vision_encoder"]
_ONNX_PARTS = [["decoder_model_merged", *_ENCODERS], ["decoder_model", "decoder_with_past_model", *_ENCODERS]]
# For each format, the sets of files that make a model, best first. The first pattern of a set must find a file.
WEIGHTS = {
    "PyTorch": [["model*.safetensors"], ["pytorch_model*.bin"]],
    "ONNX": [
        [f"{folder}{part}.onnx*" for part in parts] for folder in ("", "onnx/") for parts in [*_ONNX_PARTS, ["model"]]
    ],
    "OpenVINO IR": [["openvino_*model.xml", "openvino_*model.bin"]],
}


class Download:
    """A finished download. `info` names its folder."""

    def __init__(self, folder: Path) -> None:
        self.info: dict[str, Any] = {"settings": {"folder": str(folder)}}

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        raise InputError(f"a download cannot run {len(inputs)} tensors")


def describe() -> dict[str, Any]:
    return {"version": huggingface_hub.__version__}


def load(request: Request) -> Download:
    source = request.option("source")
    owner, name, *inner = re.sub("^(hf://)?(models/)?", "", source).strip("/").split("/")
    name, _, revision = name.partition("@")
    prefix = "".join(f"{part}/" for part in inner)
    small = SMALL_FILES + (["*.py"] if request.option("allow_code") == "on" else [])
    choices = [patterns for kind in request.values("format") for patterns in WEIGHTS.get(kind, [])]
    for patterns in choices or [[]]:
        try:
            root = huggingface_hub.snapshot_download(
                f"{owner}/{name}",
                revision=unquote(revision) or None,
                allow_patterns=small + [prefix + pattern for pattern in patterns],
                local_files_only=request.option("offline") == "on",
            )
        except (OSError, ValueError) as error:
            raise StageError(
                "fetch",
                f"cannot fetch {source}: {str(error).strip().splitlines()[0]} "
                "Check the name and the revision; a private or gated model needs HF_TOKEN",
            ) from error
        if not patterns or any(Path(root, prefix).glob(patterns[0])):
            return Download(Path(root, prefix))
    kinds = " or ".join([kind for kind in request.values("format") if kind in WEIGHTS] or request.values("format"))
    raise InputError(f"{source} holds no model in {kinds}. Name a file, as in hf://org/repo/file")
