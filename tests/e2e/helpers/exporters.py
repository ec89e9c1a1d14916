"""The exporters that people use for language models. Each runs apart, on the releases that it needs."""

import os
import subprocess
import sys

import huggingface_hub

from other_releases import GENAI, OPTIMUM, TRANSFORMERS_4


def _run(releases, *arguments):
    path = os.pathsep.join(str(each.install()) for each in releases)
    env = {**os.environ, "PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def genai(original, folder, precision="int4"):
    builder = ["-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-c", f"{folder}-cache"]
    _run([GENAI], *builder, "-i", original, "-o", folder, "-p", precision)
    return folder


def optimum(kind, original, folder, task, *options):
    """`kind` is "onnx" or "openvino"."""
    command = ["-m", "optimum.commands.optimum_cli", "export", kind, "-m", original, "--task", task]
    _run([OPTIMUM, TRANSFORMERS_4], *command, *options, folder)
    return folder


def with_transformers_4(code):
    """optimum reads only the folders that the transformers of its time has saved."""
    _run([TRANSFORMERS_4], "-c", code)


def pretrained(repository):
    return huggingface_hub.snapshot_download(repository, allow_patterns=["*.json", "*.txt", "model.safetensors"])
