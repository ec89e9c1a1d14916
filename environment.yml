# The environment that scripts/env makes. protobuf ties onnx, OpenCV and PyTorch to one another,
# so those four move together.
# A line "# needed by: build", "demo" or "all" holds for the entries after it. Each part includes the one before.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # needed by: build
  # Tools
  - gxx=14.4.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - mold=2.40.4
  # needed by: all
  - clang-tools=22.1.0
  - clang-22=22.1.5
  # needed by: build
  # C++ libraries
  - cli11=2.7.2
  - fmt=12.1.0
  - libarchive=3.8.7=lgpl*
  - libcurl=8.23.0
  - libhwy=1.4.0
  - libopencv=4.13.0=headless*
  - libprotobuf=6.33.5
  - libzip=1.12.1
  - nlohmann_json=3.12.0
  - onnx=1.21.0
  - onnxruntime-cpp=1.24.2=*cpu
  - openssl=3.6.5
  - pugixml=1.15
  - simdjson=4.6.11
  - yaml-cpp=0.8.0
  - zlib=1.3.2
  - gtest=1.17.0
  - gmock=1.17.0
  # Python runtimes
  - python=3.12.15
  - pip=26.2.1
  # needed by: demo
  - numpy=2.5.4
  - ml_dtypes=0.5.4
  - onnxruntime=1.24.2=*cpu
  - onnxscript=0.5.6
  - pytorch=2.10.0=cpu_generic*
  - torchvision=0.25.0=cpu*
  - safetensors=0.8.0
  # Tests, the demo and the linters
  - huggingface_hub=1.32.0
  # needed by: all
  - mypy=1.20.0
  # needed by: demo
  - pillow=12.3.0
  # needed by: all
  - py-opencv=4.13.0=headless*
  - pycocotools=2.0.11
  - pysoundfile=0.14.0
  - pytest=9.1.1
  - ruff=0.16.9
  # needed by: demo
  - scikit-image=0.26.0
  - scipy=1.18.1
  # needed by: all
  - shapely=2.2.0
  # needed by: demo
  - timm=1.0.27
  # needed by: all
  - transformers=5.17.0
  - pip:
      # needed by: build
      - openvino==2026.5.1
      # needed by: all
      - iree-base-compiler==3.14.0
      - iree-base-runtime==3.14.0
      - ai-edge-litert==2.4.1
      - executorch==1.1.0
      - ncnn==1.0.20261020
      - gguf==0.19.0
      # The runtime of the back end in examples/.
      - mnn==3.6.1
      # The converters and quantizers that make the tests' models, and what they import.
      - onnx2tf==2.6.9
      - sne4onnx==2.0.1
      - sng4onnx==2.0.1
      - h5py==3.16.0
      - ai-edge-quantizer==0.10.0
      - absl-py==2.5.1
      - immutabledict==4.3.1
      - pnnx==20261020
      - torchao==0.15.0
      - ruamel.yaml==0.19.1
      - tabulate==0.10.0
      - pandas==3.1.2
      - nncf==3.4.0
      - pydot==4.0.1
      - scikit-learn==1.10.0
      - joblib==1.6.0
      - cloudpickle==3.1.3
      - narwhals==2.31.0
      - threadpoolctl==3.8.0
      # What word error rates are checked against.
      - jiwer==4.0.0
      - rapidfuzz==4.0.1
      # What embeddings are checked against.
      - sentence-transformers==6.3.0
      # The peer in benchmarks/, and an independent writer of its JSON in the tests.
      - polygraphy==0.53.6
      - onnx_graphsurgeon==0.6.1
      - colored==2.3.1
      # The peers of `score` in benchmarks/.
      - hotcoco==1.3.0
      - faster-coco-eval==1.8.1
      # Tests on all cores.
      - pytest-xdist==3.9.0
      - execnet==2.1.2
      # What drives the browser, and reads JUnit back, in the tests.
      - playwright==1.66.1
      - greenlet==3.5.6
      - junitparser==5.0.3
