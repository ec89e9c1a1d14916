# The far side of the tests of host= on another processor. The programs of qemu.yml run it.
platform: linux-aarch64
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.13
  - libstdcxx=16.2.0
  - pip:
      - ai-edge-litert==2.4.1
      - flatbuffers==25.12.19
      - ml_dtypes==0.5.4
      - ncnn==1.0.20261020
      - numpy==2.5.4
      - onnxruntime==1.24.2
