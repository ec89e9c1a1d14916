"""A detector as a whole program, with a setting for each mistake that apps make. It is a function, and a script.

usage: programs.py SETTINGS_AS_JSON PICTURE...
"""

import json
import shlex
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

SIZE, CELL = 128, 8
IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
FILTERS = {
    "opencv linear": cv2.INTER_LINEAR,
    "opencv area": cv2.INTER_AREA,
    "opencv nearest": cv2.INTER_NEAREST,
    "opencv cubic": cv2.INTER_CUBIC,
    "pillow bilinear": Image.BILINEAR,
    "pillow bicubic": Image.BICUBIC,
    "pillow lanczos": Image.LANCZOS,
}
USUAL = {
    **{"exif": True, "channels": "rgb", "fit": "stretch", "pad": 114, "filter": "opencv linear", "in_floats": False},
    **{"mean": 0, "std": 255, "reshape": False, "model": "detector.onnx", "threshold": 0.5, "iou": 0.45},
    **{"across": False, "corners": False, "shift": 0.0, "sigmoid_twice": False, "clip": False},
}


def save_detector(path="detector.onnx", gain=1.0):
    """Seeded weights on a grid of 16 x 16. Normalising the maps gives boxes whatever the scale of the pixels is."""
    import torch

    from media import export

    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 5, 4, 2), nn.Tanh(), nn.Conv2d(8, 8, 3, 2, 1), nn.InstanceNorm2d(8)
    module = nn.Sequential(nn.GroupNorm(1, 3), *layers).requires_grad_(False)
    module[1].weight *= gain
    return export(module, (1, 3, SIZE, SIZE), path, free=[0])


def save_photos(folder="photos", count=4, suffix="png"):
    """The last lies on its side, and its EXIF data say so."""
    from media import picture, save_picture

    for index in range(count):
        exif = Image.Exif()
        exif[0x0112] = 6 if index == count - 1 else 1
        save_picture(f"{folder}/{index}.{suffix}", picture(200 + 23 * index, 331 - 17 * index, index), exif=exif)
    return folder


def resized(pixels, size, s):
    if s["filter"].startswith("pillow"):
        return np.array(Image.fromarray(pixels).resize(size, FILTERS[s["filter"]]))
    return cv2.resize(pixels.astype(np.float32) if s["in_floats"] else pixels, size, interpolation=FILTERS[s["filter"]])


def prepare(path, s):
    """The tensor; and the scale, the offset and the size that lead back to the picture."""
    opened = Image.open(path)
    pixels = np.array((ImageOps.exif_transpose(opened) if s["exif"] else opened).convert("RGB"))
    sides = np.array(pixels.shape[1::-1])
    size = {
        "stretch": np.array([SIZE, SIZE]),
        "letterbox": np.rint(sides * SIZE / sides.max()),
        "corner": sides * SIZE // sides.max(),
        "crop": sides * 146 // sides.min(),
    }[s["fit"]].astype(int)
    offset = np.trunc((SIZE - size) / 2).astype(int) * (s["fit"] != "corner")
    canvas = np.full((SIZE + 400, SIZE + 400, 3), s["pad"], np.float32)
    canvas[200 + offset[1] :, 200 + offset[0] :][: size[1], : size[0]] = resized(pixels, tuple(size.tolist()), s)
    canvas = canvas[200:-200, 200:-200, :: 1 if s["channels"] == "rgb" else -1]
    values = ((canvas - np.float32(s["mean"])) / np.float32(s["std"])).astype(np.float32)
    tensor = values.reshape(1, 3, SIZE, SIZE) if s["reshape"] else values.transpose(2, 0, 1)[None]
    return np.ascontiguousarray(tensor), (size / sides, offset, sides)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def decode(maps, place, s):
    scale, offset, sides = place
    scores = sigmoid(2 * maps[0] - 2)
    ys, xs = np.nonzero(scores > s["threshold"])
    scores, labels = scores[ys, xs], maps[5:, ys, xs].argmax(0)
    centres = (np.stack([xs, ys], 1) + s["shift"] + sigmoid(maps[1:3, ys, xs].T)) * CELL
    sizes = 14 + 26 * sigmoid(maps[3:5, ys, xs].T)
    boxes = (np.c_[centres - sizes / 2, centres + sizes / 2] - np.tile(offset, 2)) / np.tile(scale, 2)
    given = boxes if s["corners"] else np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]
    groups = labels * (not s["across"])
    kept = (
        list(cv2.dnn.NMSBoxesBatched(given.tolist(), scores.tolist(), groups.tolist(), 0, s["iou"])) if len(xs) else []
    )
    boxes = np.clip(boxes, 0, np.tile(sides, 2)) if s["clip"] else boxes
    return np.c_[boxes, sigmoid(scores) if s["sigmoid_twice"] else scores, labels][kept]


@cache
def session(path):
    return onnxruntime.InferenceSession(path)


def maps_of(tensor, s):
    return session(str(Path(s["model"]).resolve())).run(None, {"input": tensor})[0]


def detector(**settings):
    s = USUAL | settings

    def detect(path):
        tensor, place = prepare(path, s)
        return decode(maps_of(tensor, s)[0], place, s)

    return detect


def command(**settings):
    return shlex.join([sys.executable, __file__, json.dumps(settings), "{input}"])


def python(code, *arguments, name="app"):
    """The command of a script that has `np`, `programs` and `sys`."""
    start = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\nimport numpy as np\n"
    Path(f"{name}.py").write_text(start + ("import programs\n" if "programs" in code else "") + code)
    return shlex.join([sys.executable, f"{name}.py", *(arguments or ["{input}"])])


def stages(result):
    """The first letters of the three verdicts, where a mismatch is x."""
    found = result.json["comparisons"][0]["stages"]
    letters = {"match": "m", "mismatch": "x", "inconclusive": "i"}
    return "".join(letters[found[name]["verdict"]] for name in ("preprocessing", "network", "postprocessing"))


def causes(result):
    return sorted({cause["kind"] for cause in result.json["comparisons"][0]["causes"]})


if __name__ == "__main__":
    for row in detector(**json.loads(sys.argv[1]))(sys.argv[2]):
        print(*(f"{value:.3f}" for value in row[:4]), f"{row[4]:.5f}", int(row[5]))
