"""eval's preprocessing against the libraries that it imitates, to the last bit."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms

import twinrun as api
from harness import twinrun
from media import export, inputs_seen, picture, save_picture

SIZES = [(120, 160), (333, 47), (64, 64), (17, 500), (1, 1), (1300, 9), (90, 71)]
PILLOW = {
    name.lower(): Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS", "BOX", "HAMMING")
}
OPENCV = {
    "nearest": 0,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}


def through(steps, pictures, **config):
    for i, pixels in enumerate(pictures):
        save_picture(f"data/{i}.png", pixels)
    return [batch[0].transpose(1, 2, 0) for batch in inputs_seen({"data": "data", "preprocess": steps, **config})]


@pytest.mark.parametrize("size", [(64, 71), (200, 31)])
@pytest.mark.parametrize(
    ("library", "filter"), [("pillow", each) for each in PILLOW] + [("opencv", each) for each in OPENCV]
)
@pytest.mark.slow
def test_resize_is_the_librarys(library, filter, size):
    pictures = [picture(*each) for each in SIZES]
    got = through([{"resize": {"size": size, "library": library, "filter": filter}}], pictures)
    for pixels, ours in zip(pictures, got, strict=True):
        if library == "pillow":
            np.testing.assert_array_equal(ours, Image.fromarray(pixels).resize(size[::-1], PILLOW[filter]))
        else:
            np.testing.assert_array_equal(ours, cv2.resize(pixels, size[::-1], interpolation=OPENCV[filter]))


def test_the_imagenet_preset_is_torchvisions():
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    theirs = transforms.Compose([*steps, transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
    sizes = [(375, 500), (500, 333), (256, 259), (256, 261), (100, 77)]
    files = [save_picture(f"data/{i}.jpg", picture(*size)) for i, size in enumerate(sizes)]
    for file, ours in zip(files, inputs_seen({"data": "data", "preset": "imagenet"}), strict=True):
        np.testing.assert_array_equal(ours[0], theirs(Image.open(file)))


def test_a_crop_larger_than_the_picture_is_padded_as_torchvision_does():
    pixels = picture(21, 40)
    (ours,) = through([{"center_crop": {"size": [30, 33], "library": "torchvision"}}], [pixels])
    np.testing.assert_array_equal(ours, transforms.CenterCrop((30, 33))(Image.fromarray(pixels)))


def test_letterbox_channel_order_and_padding_after_normalising():
    pixels = picture(100, 161)
    (ours,) = through([{"letterbox": 64}], [pixels], channels="bgr")
    expected = cv2.copyMakeBorder(cv2.resize(pixels, (64, 40)), 12, 12, 0, 0, cv2.BORDER_CONSTANT, value=[114] * 3)
    np.testing.assert_array_equal(ours, expected[..., ::-1])
    (ours,) = through(
        [{"normalize": {"mean": [1, 2, 3], "std": 2}}, {"pad": {"multiple": 32, "place": "right_bottom"}}], [pixels]
    )
    np.testing.assert_array_equal(ours, np.pad((pixels - [1.0, 2, 3]) / 2, [(0, 28), (0, 31), (0, 0)]))


def test_grey_alpha_deep_palette_and_turned_pictures():
    pixels, exif = picture(30, 40), Image.Exif()
    exif[0x0112] = 6
    save_picture("data/0 grey.png", pixels[..., 0])
    save_picture("data/1 álpha.png", np.dstack([pixels, pixels[..., 0]]))
    save_picture("data/2 deep.png", pixels[..., 0].astype(np.uint16) * 257)
    save_picture("data/3 palette.png", Image.fromarray(pixels).quantize(16))
    turned = Image.open(save_picture("data/4 turned.JPG", pixels, exif=exif))
    grey = pixels[..., [0, 0, 0]]
    expected = [grey, pixels, grey, Image.open("data/3 palette.png").convert("RGB"), ImageOps.exif_transpose(turned)]
    for ours, theirs in zip(inputs_seen({"data": "data", "preprocess": []}), expected, strict=True):
        np.testing.assert_array_equal(ours[0].transpose(1, 2, 0), theirs)
    assert inputs_seen({"data": "data", "preprocess": [], "exif": "ignore"})[4].shape == (1, 3, 30, 40)


class MeanColour(torch.nn.Module):
    def __init__(self, axes):
        super().__init__()
        self.axes = axes

    def forward(self, x):
        return x.float().mean(self.axes)


def test_each_back_end_gets_its_own_layout_type_and_batch():
    for i in range(5):
        save_picture(f"data/{i}.png", picture(8, 10, i))
    export(MeanColour((2, 3)), (2, 3, 8, 10), "first.onnx")
    export(MeanColour((1, 2)), (torch.zeros(3, 8, 10, 3, dtype=torch.uint8),), "last.onnx")
    sides = ["--on", "onnxruntime:model=first.onnx", "--on", "onnxruntime:model=last.onnx"]
    result = twinrun(
        "eval", "--data", "data", "--set", "preprocess: []", *sides, "--dump-inputs", "seen", "--out", "out", expect=0
    )
    assert "uint8[3,8,10,3]" in result.notes
    assert [len(list(Path("seen", side).iterdir())) for side in "01"] == [3, 2]
    np.testing.assert_array_equal(np.load("seen/1/0001.npz")["input"][1], picture(8, 10, 4))
    twinrun("diff", "out/0", "out/1", expect="match")
    with pytest.raises(api.InputError, match="cannot hold"):
        api.eval("last.onnx", data="data", preprocess=[{"normalize": {"divide": 255}}], out="other")
