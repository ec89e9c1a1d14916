# What the far side of the tests of host= has: an old Python and the runtimes of its time, and nothing of twinrun.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.8.20
  - pip=24.3.1
  - numpy=1.24.4
  - pytorch=2.4.0=cpu_generic*
  - pip:
      - ml_dtypes==0.2.0
      - onnx==1.17.0
      - onnxruntime==1.19.2
      - opencv-python-headless==4.10.0.84
      - openvino==2024.4.0
      - packaging==24.2
      - protobuf==5.29.5
