# The Python of a Jetson with JetPack 5, in which the tests run the TensorRT worker on release 8.6.
dependencies:
  - python=3.8.20
  - pip=24.3.1
  - pip:
      - numpy==1.24.4
      - onnx==1.17.0
      - onnxruntime==1.19.2
      - protobuf==5.29.5
