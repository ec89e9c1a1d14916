"""Quantizes an ncnn model into the form that ncnn2int8 writes. No package has that tool, or ncnn2table."""

from dataclasses import dataclass
from pathlib import Path

import ncnn
import numpy as np

INT8_TAG = np.uint32(0x000D4B38)
# The keys of the number of weights and of the bias, and the value of key 8 that says that there are scales.
KEYS = {"Convolution": ("6", "5", 2), "ConvolutionDepthWise": ("6", "5", 1), "InnerProduct": ("2", "1", 2)}


@dataclass
class Layer:
    """A value times its scale is its integer."""

    words: list
    codes: np.ndarray
    bias: np.ndarray
    weight_scales: np.ndarray
    input_scale: float
    output_scale: float = 0


def _scales_of(path, blobs, samples, quantile):
    net = ncnn.Net()
    net.opt.lightmode = False
    assert (net.load_param(path), net.load_model(str(Path(path).with_suffix(".bin")))) == (0, 0)
    values = {blob: [] for blob in blobs}
    for sample in samples:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(sample[0]).clone())
            for blob in blobs:
                values[blob].append(np.abs(np.array(extractor.extract(blob)[1])))
    return {blob: 127 / np.quantile(each, quantile) for blob, each in values.items()}


def _readers(lines, blob):
    found = [words for words in lines if blob in words[4 : 4 + int(words[2])]]
    if [words[0] for words in found] != ["Split"]:
        return found
    return [each for result in found[0][5:] for each in _readers(lines, result)]


def quantize(path, stem, samples, quantile=1.0, change=lambda layers: None):
    """`path` has fp32 weights, in the layers of KEYS alone. A `quantile` below 1 clips, as ncnn2table's methods do.
    `change` may edit the layers, which it gets by name."""
    header, counts, *lines = (line.split() for line in Path(path).read_text().splitlines())
    weighted = [words for words in lines if words[0] in KEYS]
    scales = _scales_of(path, [words[4] for words in weighted], samples, quantile)
    floats, layers = np.fromfile(Path(path).with_suffix(".bin"), np.float32), {}
    for words in weighted:
        settings, (size, has_bias, _) = dict(word.split("=") for word in words[6:]), KEYS[words[0]]
        end = 1 + int(settings[size])
        _, weights, bias, floats = np.split(floats, [1, end, end + int(settings["0"]) * int(settings[has_bias])])
        rows = weights.reshape(int(settings.get("7", settings["0"])), -1)
        of_rows = 127 / np.abs(rows).max(1).clip(1e-20)
        layer = layers[words[1]] = Layer(words, np.rint(rows * of_rows[:, None]), bias, of_rows, scales[words[4]])
        # Between two convolutions the tensor stays in int8.
        readers = _readers(lines, words[5])
        if readers and all(each[0].startswith("Convolution") for each in [words, *readers]):
            layer.output_scale = scales[readers[0][4]]
    assert floats.size == 0
    change(layers)
    with open(f"{stem}.bin", "wb") as file:
        for layer in layers.values():
            layer.words.append(f"8={KEYS[layer.words[0]][2] + 100 * bool(layer.output_scale)}")
            ends = [layer.input_scale, layer.output_scale] if layer.output_scale else [layer.input_scale]
            file.write(INT8_TAG.tobytes() + layer.codes.astype(np.int8).tobytes() + bytes(-layer.codes.size % 4))
            file.write(np.concatenate([layer.bias, layer.weight_scales, ends]).astype(np.float32).tobytes())
    Path(f"{stem}.param").write_text("".join(" ".join(words) + "\n" for words in [header, counts, *lines]))
    return f"{stem}.param"
