# ONNX models from Hugging Face. All have been fetched and run; docs/suite.md has the outcomes.
version: 1
backends:
  onnxruntime: onnxruntime
  openvino: {use: openvino, precision: fp32}
models:
  - name: all-MiniLM-L6-v2
    model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
    sha256: 759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e
    shape: {sequence_length: [32]}
    tags: [text]
  - name: all-MiniLM-L6-v2-int8
    model: hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx
    sha256: afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1
    shape: {sequence_length: [32]}
    tags: [text, int8]
  - name: piper-ljspeech
    model: hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
    sha256: 6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22
    inputs: piper-inputs.npz  # 21 phoneme ids, and scales that turn its random noise off.
    tags: [speech]
