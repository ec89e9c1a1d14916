"""A model's folder: its code runs only when allowed, and a file that is missing or cut short is bad input."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import converters
import decoders
from harness import twinrun
from other_releases import TRANSFORMERS_4

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
DAMAGE = {
    "missing": Path.unlink,
    "short": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "empty": lambda file: file.write_bytes(b""),
    "pointer": lambda file: file.write_text(POINTER),
}


def change_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.mark.slow
@pytest.mark.parametrize("release", ["4.57", "current"])
def test_transformers_never_sees_a_folders_code(release, monkeypatch):
    decoders.gpt("model")
    # As release 4 names it.
    change_json("model/tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    Path("model/custom_generate").mkdir()
    Path("model/custom_generate/generate.py").write_text(
        f"open({str(Path('ran').resolve())!r}, 'w').close()\ndef generate(model, **_): pass\n"
    )
    Path("texts.txt").write_text("\n".join(decoders.PROMPTS))
    if release == "4.57":
        monkeypatch.setenv("PYTHONPATH", f"{TRANSFORMERS_4.install()}{os.pathsep}{os.environ['PYTHONPATH']}")
    command = ["eval", "model", "--data", "texts.txt", "--on", "torch"]
    hidden = twinrun(*command, expect=0)
    assert not Path("ran").exists()
    assert twinrun(*command, "--allow-code", expect=0).metrics == hidden.metrics
    assert Path("ran").exists()


def test_a_configuration_cannot_name_code_elsewhere():
    decoders.gpt("model")
    change_json("model/config.json", _attn_implementation_internal="stranger/kernels")
    assert "--allow-code" in twinrun("inspect", "model", expect=2).error["message"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    model = decoders.gpt(folder / "whole")
    model.save_pretrained(folder / "shards", max_shard_size="60KB")
    model.config.save_pretrained(folder / "pickled")
    torch.save(model.state_dict(), folder / "pickled/pytorch_model.bin")
    converters.to_ir(torch.nn.Linear(8, 8), [np.zeros((1, 8), np.float32)], folder / "net")
    return folder


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("model", "pattern"),
    [
        ("whole", "whole/model.safetensors"),
        ("shards", "shards/model-00002-*"),
        ("pickled", "pickled/pytorch_model.bin"),
        ("net.xml", "net.bin"),
    ],
)
def test_damaged_weights_are_bad_input(saved, model, pattern, damage):
    shutil.copytree(saved, ".", dirs_exist_ok=True)
    [file] = Path().glob(pattern)
    if (damage, model) == ("short", "pickled"):
        file.write_bytes(file.read_bytes()[:-200])
    else:
        DAMAGE[damage](file)
    # A folder without any weights could have had them in either format.
    is_bare = damage == "missing" and model in ("whole", "pickled")
    assert (model if is_bare else file.name) in twinrun("compare", model, expect=2).error["message"]


def test_a_tokenizer_that_is_a_pointer_is_named(saved):
    shutil.copytree(saved / "whole", "model")
    Path("model/tokenizer.json").write_text(POINTER)
    Path("texts.txt").write_text("w1 w2")
    message = twinrun("eval", "model", "--data", "texts.txt", expect=2).error["message"]
    assert "tokenizer.json is a Git LFS pointer" in message
