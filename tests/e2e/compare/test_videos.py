"""Videos as the inputs of compare."""

import numpy as np
import pytest

import media
import twinrun as api
from harness import twinrun
from nets import Net


@pytest.fixture
def frames():
    return media.save_video("clips/walk.mp4", [media.picture(48, 64, seed) for seed in range(12)])


def seen_by(model, **options):
    seen = []

    def test(x):
        seen.append(x.copy())
        return -x

    assert api.compare(model, test, **options).verdict == "match"
    return seen


def negating(shape):
    net = Net()
    return net.ending(net.Neg(net.input("x", shape))).save("net.onnx")


def test_a_picture_model_gets_evenly_spaced_frames(frames):
    seen = seen_by(negating([1, 48, 64, 3]), inputs="clips", samples=3)
    for got, index in zip(seen, (2, 6, 10), strict=False):
        np.testing.assert_allclose(got[0], frames[index] / 255, atol=1e-6)
    assert twinrun("compare", "net.onnx", "--inputs", "clips/walk.mp4", expect="match").json["samples"] == 4


@pytest.mark.slow
def test_a_preset_gives_the_first_batch_of_eval(frames):
    model = negating([1, 3, 4, 256, 256])
    assert "--preset" in twinrun("compare", model, "--inputs", "clips", expect=2).error["message"]
    expected = media.inputs_seen({"data": "clips", "preset": "slowonly"})[0]
    np.testing.assert_array_equal(seen_by(model, inputs="clips", preset="slowonly")[0], expected[0])


def test_a_preset_needs_what_it_prepares(frames, net):
    for more, words in ((["--inputs", "clips"], "takes pictures"), ([], "Give those with --inputs")):
        assert words in twinrun("compare", net[0], "--preset", "imagenet", *more, expect=2).error["message"]
