"""What follows the network in a sentence-transformers folder, against that library's own embeddings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import text_data
from harness import twinrun
from media import predictions

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")

TEXTS = sorted(set(text_data.sentences(12)))
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
HEADS = {
    "every pooling": lambda: [modules.Pooling(32, MODES[::-1])],
    "dense": lambda: [
        modules.Pooling(32, "cls"),
        modules.Dense(32, 16),
        modules.Dropout(),
        modules.Dense(16, 16, False, torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
    ],
    "normalised first": lambda: [
        modules.Pooling(32, "lasttoken"),
        modules.Normalize(),
        modules.Dense(32, 8, activation_function=torch.nn.Identity(), use_residual=True),
        modules.LayerNorm(8),
    ],
}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    model, folder = text_data.embedder(), tmp_path_factory.mktemp("network")
    text_data.save_export(model, folder / "export", "last_hidden_state")
    text_data.save_source(model, folder / "source")
    return folder


def save_model(network, head, **saving):
    """Returns the embeddings of the texts."""
    torch.manual_seed(0)
    model = SentenceTransformer(modules=[modules.Transformer(str(network / "source")), *head], device="cpu")
    model.save("model", create_model_card=False, **saving)
    Path("model/onnx").mkdir()
    shutil.copy(network / "export/model.onnx", "model/onnx")
    Path("texts.txt").write_text("\n".join(TEXTS))
    return model.encode(TEXTS)


def embeddings(*flags):
    twinrun("eval", "model", "--data", "texts.txt", "--on", "onnxruntime", "--out", "out", *flags, expect=0)
    return predictions("out")


@pytest.mark.parametrize("head", HEADS)
def test_the_embeddings_are_the_librarys(network, head):
    wanted = save_model(network, HEADS[head](), safe_serialization=head != "normalised first")
    np.testing.assert_allclose(embeddings(), wanted, atol=2e-5)


def test_the_flags_of_older_releases_and_their_length(network):
    save_model(network, [modules.Pooling(32)])
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    Path("model/1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 32, **flags}))
    Path("model/sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    np.testing.assert_allclose(embeddings(), SentenceTransformer("model", device="cpu").encode(TEXTS), atol=2e-5)


def test_a_module_that_is_not_known_is_named(network):
    wanted = save_model(network, [modules.Pooling(32, "max")])
    listed = json.loads(Path("model/modules.json").read_text())
    Path("model/modules.json").write_text(json.dumps([*listed, {"path": "2_Own", "type": "own.Dense"}]))
    error = twinrun("eval", "model", "--data", "texts.txt", "--on", "onnxruntime", "--out", "out", expect=2).error
    assert "own.Dense" in error["message"]
    np.testing.assert_allclose(embeddings("--set", "pooling: max"), wanted, atol=2e-5)


@pytest.mark.parametrize("includes_prompt", [True, False])
def test_a_default_prompt_and_a_smaller_size_apply(network, includes_prompt):
    save_model(network, [modules.Pooling(32, MODES, include_prompt=includes_prompt)])
    config = Path("model/config_sentence_transformers.json")
    usage = {"prompts": {"query": "the old tree "}, "default_prompt_name": "query", "truncate_dim": 180}
    config.write_text(json.dumps(json.loads(config.read_text()) | usage))
    np.testing.assert_allclose(embeddings(), SentenceTransformer("model", device="cpu").encode(TEXTS), atol=2e-5)
