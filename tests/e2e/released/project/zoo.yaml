version: 1
backends:
  ort: onnxruntime
  basic: {use: onnxruntime, opt: basic, threads: 1}
reference: onnxruntime:opt=none
expectations: known.yaml
timeout: 120
memory: 4G
samples: 1
models:
  - model: net.onnx
    sha256: 29716bd27541ac63a7b6e999905827936216c83230ea3b98ab943e540c5dc143
    tags: [small]
    inputs: sample.npy
  - {name: wrong, model: wrong.onnx, original: net.onnx, backends: [ort], shape: {image: [1, 3, 4, 4]}}
  - {name: tolerated, model: wrong.onnx, original: net.onnx, backends: [ort], atol: 99, rtol: 0, fill: {image: 0.5}}
  - {name: accuracy, eval: {config: arrays.yaml, metric: top1, max_drop: 0.01, reference: 1}, backends: [ort]}
  - {name: speed, model: net.onnx, bench: {max_ms: 9999, iterations: 10, time_limit: 1}, backends: [basic]}
  - {name: skipped_one, model: features.onnx, precision: fp16, ignore_outputs: [], backends: [basic]}
  - {name: skipped_not, model: features.onnx, backends: [basic]}
