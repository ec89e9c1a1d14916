#include "execution/tensor_recorder.h"

#include "data/binding.h"
#include "graph/cut.h"

namespace twinrun {

ModelOnBackend expose_all(const ModelOnBackend& side) {
  return side.with(graph::with_extra_outputs(side.onnx(), graph::inner_tensors(side.onnx())));
}

TensorRecorder::TensorRecorder(const ModelOnBackend& side) : runner_(expose_all(side)) {}

Tensors TensorRecorder::run(const Tensors& inputs) {
  Tensors values = adapt(inputs, runner_.side().onnx().inputs(), runner_.side().model);
  for (NamedTensor& named : runner_.run(values)) values.push_back(std::move(named));
  return values;
}

}  // namespace twinrun
