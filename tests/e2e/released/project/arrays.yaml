version: 1
model: net.onnx
data: images.npy
labels: labels.npy
max_drop: 0.01
reference: 1
