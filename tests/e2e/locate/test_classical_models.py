"""Trees, maps and string labels, as the converters of classical models write them."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest

from harness import twinrun
from nets import Net
from onnx_pairs import only_culprit


def stump(labels, threshold=0.5, zipped=None, mode="BRANCH_LEQ"):
    """A classifier as the converters write it. It gives its first label up to the threshold."""
    net = Net()
    kind = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    trees = {
        "nodes_treeids": [0, 0, 0],
        "nodes_featureids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": [mode, "LEAF", "LEAF"],
        "nodes_values": [threshold, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "class_treeids": [0] * 6,
        "class_nodeids": [1, 1, 1, 2, 2, 2],
        "class_ids": [0, 1, 2] * 2,
        "class_weights": [0.7, 0.2, 0.1, 0.1, 0.6, 0.3],
        kind: labels,
    }
    label, scores = net.TreeEnsembleClassifier(
        net.input("x", ["n", 2]), outputs=2, name="trees", domain="ai.onnx.ml", **trees
    )
    maps = net.ZipMap(scores, domain="ai.onnx.ml", name="probabilities", **{kind: zipped or labels})
    return net.ending(label, maps).model()


FEATURES = np.random.default_rng(0).random((40, 2), np.float32)


def compare_stumps(first, second, expect, x=FEATURES):
    onnx.save(first, "a.onnx")
    onnx.save(second, "b.onnx")
    np.save("x.npy", x)
    return twinrun("locate", "a.onnx", "b.onnx", "--inputs", "x.npy", expect=expect)


@pytest.mark.parametrize("labels", [[7, 3, 5], ["dog", "cat", "émeu"]])
def test_maps_are_matrices_in_the_order_of_their_labels(labels):
    model = stump(labels)
    compare_stumps(model, copy.deepcopy(model), "match")
    twinrun("compare", "a.onnx", "--inputs", "x.npy", "--ref", "onnx-reference", expect="match")
    twinrun("run", "a.onnx", "--inputs", "x.npy", "--save", "saved", expect=0)
    maps = onnxruntime.InferenceSession("a.onnx").run(None, {"x": FEATURES})[1]
    saved = pytest.importorskip("safetensors.numpy").load_file("saved/000000/outputs.safetensors")
    np.testing.assert_equal(saved["probabilities"], np.float32([[row[key] for key in sorted(row)] for row in maps]))
    assert compare_stumps(model, stump(labels, zipped=labels[::-1]), "mismatch").culprits == [["probabilities"]]


def test_maps_with_other_keys_differ():
    result = compare_stumps(stump([0, 1, 2]), stump([0, 1, 2], zipped=[1, 2, 3]), "mismatch")
    assert "its keys are 1, 2, 3" in result.comparison["checks"][-1]["reason"]


def test_seeded_rows_do_not_clear_another_forest():
    compare_stumps(stump([0, 1, 2], 30.0), stump([0, 1, 2], 60.0), "mismatch", FEATURES * 100)
    assert "leaves" in str(twinrun("compare", "a.onnx", "b.onnx", expect="inconclusive").comparison["checks"])


def test_a_wrong_threshold_on_whole_numbers_is_not_rounding():
    labels = ["a", "b", "c"]
    result = compare_stumps(stump(labels, 1.5), stump(labels, 2.0), "mismatch", np.floor(FEATURES * 4))
    assert (result.causes, result.culprits, "could not be measured" in result.notes) == ([], [["trees"]], False)


def test_string_labels_are_compared_exactly():
    result = compare_stumps(stump(["a", "cat", "z"]), stump(["a", "cat ", "z"]), "mismatch")
    assert "is 'cat ' where the reference has 'cat'" in result.notes


def test_string_labels_of_a_callable():
    import twinrun as api

    onnx.save(stump(["dog", "cat", "emu"]), "a.onnx")
    for second, verdict in (("cat", "match"), ("Cat", "mismatch")):

        def original(x, second=second):
            low = x[:, :1] <= 0.5
            return np.where(low[:, 0], "dog", second), np.where(
                low, np.float32([0.2, 0.7, 0.1]), np.float32([0.6, 0.1, 0.3])
            )

        assert api.compare(original, "a.onnx", inputs=(FEATURES,)).verdict == verdict


def test_rounding_at_a_threshold_is_told_from_another_threshold():
    x = FEATURES.copy()
    x[3, 0] = 0.3
    just_below = float(np.nextafter(np.float32(0.3), np.float32(0)))
    result = compare_stumps(stump([0, 1, 2], 0.3), stump([0, 1, 2], just_below), "mismatch", x)
    assert (result.causes, "In row 3, feature 0" in result.comparison["causes"][0]["evidence"]) == (
        ["tree_threshold"],
        True,
    )
    result = compare_stumps(stump([0, 1, 2], 0.3), stump([0, 1, 2], 0.2), "mismatch", x)
    assert (result.causes, "nodes_values is [0.2," in only_culprit(result)["detail"]) == ([], True)
