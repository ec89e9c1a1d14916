version: 1
task: classification
model: net.onnx
data: pictures
labels: pictures.txt
label_offset: -1
classes: [background, ant, bee, cat, dog]
backends: ["onnxruntime:name=ort"]
limit: 4
batch: 2
top_k: [2]
metric: top2
channels: bgr
exif: ignore
layout: nchw
preprocess:
  - resize: {short: 5, longest: 7, library: pillow, filter: bicubic, round: true}
  - pad: {size: 8, value: 9, place: right_bottom}
  - center_crop: {size: 4, library: torchvision}
  - normalize: {divide: 255, mean: [0.4, 0.5, 0.6], std: 0.25}
decode: {output: logits}
