"""Keras files, pickled models, and the formats that are only known by name."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import converters
from harness import twinrun
from other_releases import KERAS, SKL2ONNX

KERAS_MODELS = """
import keras, numpy as np
from keras import layers
keras.utils.set_random_seed(0)
def make(activation):
    x = keras.Input((16, 16, 3), name="image")
    y = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same")(x)))
    y = layers.DepthwiseConv2D(3, strides=2, padding="same", activation=activation, name="depth")(y)
    y = layers.GlobalAveragePooling2D()(layers.Conv2D(16, 1, activation="relu", name="point")(y))
    return keras.Model(x, layers.Dense(5, activation="softmax")(layers.Dropout(0.3)(y)))
sound, other = make("relu"), make("tanh")
weights = [each + 0.3 * (each.ndim == 1) * np.random.rand(*each.shape) for each in sound.get_weights()]
for name, model in (("sound", sound), ("other", other)):
    model.set_weights(weights)
    model(np.zeros((1, 16, 16, 3), "f"))
    export(model, name)
sound.save("net.keras")
sound.save("net.h5")
keras.Sequential([keras.Input((3,)), layers.Lambda(lambda x: 2 * x)]).save("lambda.keras")
"""
TO_ONNX = "def export(model, name): model.export(name + '.onnx', format='onnx')"
TO_LITERT = """import tensorflow as tf
def export(model, name): open(name + '.tflite', 'wb').write(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""
RECURRENT = """
model = keras.Sequential([keras.Input((5, 4), batch_size=1), layers.LSTM(32), layers.Dense(3)])
model.save("lstm.keras")
converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
open("lstm.tflite", "wb").write(converter.convert())
"""
ESTIMATORS = """
import joblib, numpy as np, pickle, skl2onnx
from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing, svm, tree
x, y = datasets.load_iris(return_X_y=True)
np.save("rows.npy", x := x.astype("f"))
def save(name, model):
    joblib.dump(model, name + ".joblib", compress=3)
    open(name + ".onnx", "wb").write(skl2onnx.to_onnx(model, x[:1]).SerializeToString())
save("forest", ensemble.RandomForestClassifier(5, random_state=0).fit(x, np.array(["a", "b", "c"])[y]))
save("renamed", ensemble.RandomForestClassifier(5, random_state=0).fit(x, np.array(["a", "b", "d"])[y]))
for name, scaler in (("scaled", preprocessing.StandardScaler()), ("ranged", preprocessing.MinMaxScaler())):
    save(name, pipeline.make_pipeline(scaler, linear_model.Ridge()).fit(x, y))
save("targets", model := linear_model.Ridge().fit(x, np.column_stack([5e5 + y, 0.05 * y])))
model.coef_[1] *= 1.1
save("small_target", model)
save("margins", model := svm.LinearSVC().fit(x, y > 0))
model.coef_, model.intercept_ = 5 * model.coef_, 5 * model.intercept_
save("wide_margins", model)
np.save("times.npy", x := 1.7e9 + np.arange(150.0)[:, None])
x, times = x.astype("f"), x
save("timed", pipeline.make_pipeline(preprocessing.StandardScaler(), tree.DecisionTreeClassifier()).fit(times, y))
pickle.dump({"model": 1}, open("dict.pkl", "wb"))
"""


def python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


def blamed(result):
    return str(result.comparison["culprits"][0]["descriptions"]) + str(result.comparison["culprits"][0]["source"])


@pytest.mark.slow
def test_a_keras_file_is_an_original_down_to_the_layer(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(KERAS.install()), prepend=os.pathsep)
    monkeypatch.setenv("KERAS_HOME", os.getcwd())
    python(TO_ONNX + KERAS_MODELS, KERAS_BACKEND="torch")
    twinrun("compare", "net.h5", "sound.onnx", expect="match")
    assert "layers.depth" in blamed(twinrun("locate", "net.keras", "other.onnx", expect="mismatch"))
    assert "give --allow-code" in twinrun("inspect", "lambda.keras", expect=2).error["message"]


@pytest.mark.large
def test_a_keras_file_against_tensorflows_own_converter(monkeypatch):
    pip = [
        sys.executable,
        "-I",
        "-m",
        "pip",
        "install",
        "-q",
        "--target",
        "tensorflow",
        "tensorflow-cpu==2.22.1",
        "numpy==2.3.5",
    ]
    subprocess.run(pip, check=True, capture_output=True)
    monkeypatch.setenv("KERAS_HOME", os.getcwd())
    python(TO_LITERT + KERAS_MODELS + RECURRENT, KERAS_BACKEND="tensorflow", PYTHONPATH=os.path.abspath("tensorflow"))
    monkeypatch.setenv("PYTHONPATH", str(KERAS.install()), prepend=os.pathsep)
    twinrun("compare", "net.keras", "sound.tflite", expect="match")
    assert "layers.depth" in blamed(twinrun("locate", "net.keras", "other.tflite", expect="mismatch"))
    result = twinrun("compare", "lstm.keras", "lstm.tflite", expect=None)
    assert (result.comparison["checks"][0]["precision"], result.comparison["checks"][0]["verdict"]) == ("int8", "match")
    assert "broke off" not in str(result.comparison["not_run"])


@pytest.mark.slow
def test_a_pickled_estimator_against_skl2onnx(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SKL2ONNX.install()), prepend=os.pathsep)
    python(ESTIMATORS)
    rows = ["--inputs", "rows.npy", "--allow-code"]
    for original, export, verdict in [
        ("forest", "forest", "match"),
        ("forest", "renamed", "mismatch"),
        ("scaled", "scaled", "match"),
        ("scaled", "ranged", "mismatch"),
        ("targets", "targets", "match"),
        ("targets", "small_target", "mismatch"),
        ("margins", "margins", "match"),
        ("margins", "wide_margins", "mismatch"),
    ]:
        twinrun("compare", f"{original}.joblib", f"{export}.onnx", *rows, expect=verdict)
    twinrun("compare", "timed.joblib", "timed.onnx", "--inputs", "times.npy", "--allow-code", expect="mismatch")
    located = twinrun("locate", "scaled.joblib", "ranged.onnx", *rows, expect="mismatch")
    assert "standardscaler" in located.comparison["culprits"][0]["detail"]
    twinrun("compare", "forest.joblib", "forest.onnx", "--allow-code", expect="inconclusive")
    assert "give --allow-code" in twinrun("compare", "forest.joblib", "forest.onnx", expect=2).error["message"]
    assert "holds a dict" in twinrun("compare", "dict.pkl", "forest.onnx", *rows, expect=2).error["message"]


class Marks:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.slow
def test_a_whole_pickled_module_needs_leave_and_runs_nothing_without_it():
    module, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout()), torch.rand(2, 3)
    torch.save({"model": module, "more": Marks()}, "net.pt")
    export = converters.to_onnx(module.eval(), [x.numpy()], "net")
    Path("build.py").write_text("import torch\nnet = torch.nn.Sequential(torch.nn.Linear(3, 4))")
    ways = [["net.pt", export], ["build.py:net", export, "--ref", "torch:weights=net.pt"]]
    for arguments in ways:
        message = twinrun("compare", *arguments, expect=2).error["message"]
        assert ("give --allow-code" in message, "damaged" in message, Path("ran").exists()) == (True, False, False)
    for arguments in ways:
        twinrun("compare", *arguments, "--allow-code", expect="match")


@pytest.mark.slow
def test_the_small_weights_that_pnnx_drops_are_named():
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Conv2d(16, 4, 3, bias=False), torch.nn.ReLU(), torch.nn.Conv2d(4, 4, 1)
    ).eval()
    module[0].weight.data[0] *= 5e-4
    module[2].weight.data[:, 0] *= 2e3
    x = torch.rand(1, 16, 8, 8)
    np.save("x.npy", x.numpy())
    torch.export.save(torch.export.export(module, (x,)), "net.pt2")
    torch.jit.trace(module, x).save("script.pt")
    export = converters.to_ncnn(module, [x.numpy()], "net", fp16=True)
    assert "fp16=0" in str(twinrun("locate", "net.pt2", export, "--inputs", "x.npy", expect="mismatch").comparison)
    result = twinrun("compare", "script.pt", export, "--inputs", "x.npy", expect=None)
    assert (result.status != 0, "Mend that failure" in str(result.comparison)) == (True, False)


@pytest.mark.parametrize(
    ("file", "model", "words"),
    [
        ("net.mlpackage/Manifest.json", "net.mlpackage/", "coremltools"),
        ("net.rknn", "net.rknn", "RKNNLite"),
        ("net_rknn_model/net.rknn", "net_rknn_model", "RKNNLite"),
        ("net.HEF", "net.HEF", "HailoRT"),
        ("net.dlc", "net.dlc", "snpe-net-run"),
        ("export/saved_model.pb", "export", "tf.saved_model.load"),
    ],
)
def test_a_foreign_format_is_named_with_its_way_in(net, file, model, words):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_bytes(b"\0\1")
    for arguments in (
        ["compare", net[0], model],
        ["compare", net[0], model, "--test", "onnxruntime"],
        ["inspect", model],
    ):
        message = twinrun(*arguments, expect=2).error["message"]
        assert (words in message, "twinrun diff" in message) == (True, True), message
