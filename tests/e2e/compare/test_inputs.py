"""Every way to give inputs, each written by the library that users would write it with."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper
from PIL import Image
from polygraphy.json import save_json

import nets
from harness import twinrun
from nets import Net

A = np.arange(6, dtype=np.float32).reshape(2, 3) / 7
B = np.array([5, -6, 7])


def received(model, *arguments):
    """What the model was really given."""
    twinrun("run", model, *arguments, "--no-noise", "--save", "run", expect=0)
    return [safetensors.numpy.load_file(path) for path in sorted(Path("run").glob("*/inputs.*"))]


def taking(**ports):
    net = Net()
    return net.ending(*(net.Identity(net.input(name, *port)) for name, port in ports.items())).save("net.onnx")


def as_zip64():
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in (("b", B), ("a", A)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array.astype(array.dtype.newbyteorder(">")), version=(2, 0))
    return ["x.npz"]


def as_data_set():
    Path("case/test_data_set_0").mkdir(parents=True)
    onnx.save_tensor(numpy_helper.from_array(A), "case/test_data_set_0/input_0.pb")
    onnx.save_tensor(helper.make_tensor("other", onnx.TensorProto.INT64, [3], B), "case/test_data_set_0/input_1.pb")
    return ["case"]


def as_raw():
    A.tofile("a.bin")
    B.tofile("b.raw")
    return ["a=a.bin", "--inputs", "b=b.raw"]


def as_named_files():
    Path("sample").mkdir()
    np.save("sample/a.npy", A)
    np.save("sample/b.npy", B)
    return ["sample"]


WRITERS = {
    "stored": lambda: np.savez("x.npz", b=B, a=A) or ["x.npz"],
    "deflated": lambda: np.savez_compressed("x.npz", a=A, b=B) or ["x.npz"],
    "unnamed": lambda: np.savez("x.npz", A, B) or ["x.npz"],
    "zip64": as_zip64,
    "safetensors": lambda: safetensors.numpy.save_file({"a": A, "b": B}, "x.safetensors") or ["x.safetensors"],
    "polygraphy": lambda: save_json([{"a": A, "b": B}], "x.json") or ["x.json"],
    "data set": as_data_set,
    "raw": as_raw,
    "named files": as_named_files,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_formats(kind):
    [sample] = received(taking(a=(["rows", 3],), b=([3], np.int64)), "--inputs", *WRITERS[kind]())
    np.testing.assert_equal(sample, {"a": A, "b": B})


def test_a_folder_is_read_in_natural_order_and_other_files_are_named():
    Path("samples").mkdir()
    for number in (10, 2, 1):
        np.save(f"samples/s{number}.npy", A * number)
    Path("samples/labels.txt").touch()
    model = taking(a=([2, 3],))
    np.testing.assert_equal(received(model, "--inputs", "samples"), [{"a": A * number} for number in (1, 2, 10)])
    assert "labels.txt" in twinrun("compare", model, "--inputs", "samples", expect="match").notes


def test_pictures_are_normalised_as_stated():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(pixels).save("p.png")
    [sample] = received(
        taking(x=([1, 3, 4, 6],)), "--inputs", "p.png", "--mean", "0.1,0.2,0.3", "--std", "0.5", "--channels", "bgr"
    )
    np.testing.assert_allclose(
        sample["x"][0].transpose(1, 2, 0), (pixels[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6
    )
    [sample] = received(taking(x=([1, "h", "w", 3], np.uint8)), "--inputs", "p.png", "--image-size", "8x12")
    np.testing.assert_allclose(
        sample["x"][0], np.asarray(Image.fromarray(pixels).resize((12, 8), Image.BILINEAR), int), atol=1
    )
    [sample] = received(taking(x=([1, 1, 4, 6],)), "--inputs", "p.png", "--scale", "1")
    np.testing.assert_allclose(sample["x"][0, 0], Image.fromarray(pixels).convert("L"), atol=1)


def test_seeded_inputs_suit_the_graph():
    net = Net()
    ids = net.Reshape(net.input("input_ids", ["batch", "length"], np.int64), [-1])
    mask = net.Identity(net.input("attention_mask", ["batch", "length"], np.int64))
    net.ending(
        net.Gather(net.weight(7, 4), ids),
        mask,
        net.Log(net.input("energy", [50])),
        net.Neg(net.input("rate", [], np.int64)),
    )
    arguments = [net.save("net.onnx"), "--shape", "input_ids=2x40", "--fill", "rate=16000"]
    samples = received(*arguments)
    assert len(samples) == 4
    assert set(samples[0]["input_ids"].flat) == set(range(7))
    np.testing.assert_equal(samples[0]["attention_mask"], np.ones((2, 40)))
    assert samples[0]["energy"].min() > 0
    assert samples[0]["rate"] == 16000
    np.testing.assert_equal(received(*arguments), samples)
    assert not np.array_equal(received(*arguments, "--seed", "1")[0]["energy"], samples[0]["energy"])
    assert "Real data" in twinrun("compare", *arguments, expect="match").notes


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"picture": nets.image()}, ["'image' float32[batch,3,12,12]", "'picture' float32[2,3,12,12]"]),
        ({"image": nets.image().astype(float)}, ["float64[2,3,12,12]", "astype('float32')"]),
        ({"image": nets.image()[0]}, ["float32[3,12,12]", "batch axis"]),
        ({"image": nets.image().transpose(0, 2, 3, 1)}, ["channels-last"]),
        ({"image": nets.image().astype(complex)}, ["<c16", "the types read are"]),
        ({"image": np.array([{}])}, ["pickled"]),
    ],
)
def test_a_wrong_input_says_what_came_and_what_is_wanted(net, arrays, words):
    np.savez("sample.npz", **arrays)
    message = twinrun("compare", *net, expect=2).error["message"]
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pb", "x.safetensors", "x.json", "x.png", "x.bin", "x.csv"])
@pytest.mark.parametrize("content", [b"", b"neither a tensor nor a picture"])
def test_a_bad_file_is_named(net, name, content):
    Path(name).write_bytes(content or (b"1" if name == "x.bin" else b""))
    assert name in twinrun("compare", net[0], "--inputs", name, expect=2).error["message"]


def test_bad_models(net):
    whole, pointer = Path("net.onnx").read_bytes(), b"version https://git-lfs.example/spec\n"
    for content, word in [
        (whole[:-40], "cut short"),
        (b"", "cut short"),
        (pointer, "Git LFS pointer: it has no hash"),
        (pointer + b"oid sha256:" + b"0" * 64 + b"\nsize 5\n", "Git LFS pointer: it is in no clone"),
    ]:
        Path("bad.onnx").write_bytes(content)
        assert word in twinrun("compare", "bad.onnx", expect=2).error["message"]
    onnx.save(onnx.load("net.onnx"), "split.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    twinrun("compare", "net.onnx", "split.onnx", expect="match")
    Path("weights").unlink()
    assert "weights, which is missing" in twinrun("compare", "split.onnx", expect=2).error["message"]
