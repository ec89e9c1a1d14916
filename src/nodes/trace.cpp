#include "nodes/trace.h"

#include "core/fail.h"
#include "execution/tensor_recorder.h"
#include "graph/quantized.h"

namespace twinrun {

Trace::Trace(ModelOnBackend side, Tensors values) : side_(std::move(side)), values_(std::move(values)) {
  for (size_t i = 0; i < values_.size(); ++i) places_[values_[i].name] = i;
}

const Tensor* Trace::find(const std::string& name) const {
  const auto found = places_.find(name);
  return found == places_.end() ? nullptr : &values_[found->second].tensor;
}

const Tensor& Trace::at(const std::string& name) const {
  const Tensor* found = find(name);
  if (found == nullptr) fail_runtime("{} did not return the tensor '{}'", side_.label, name);
  return *found;
}

bool Trace::is_real(const std::string& name) const {
  const Tensor* value = find(name);
  return value != nullptr && value->size() > 0 && (is_float(value->dtype()) || graph::quantization_of(model(), name));
}

Tensor Trace::as_real(const std::string& name, const Tensor& value) const {
  const auto quantization = is_float(value.dtype()) ? std::nullopt : graph::quantization_of(model(), name);
  return quantization ? quantization->dequantize(value) : value;
}

Trace record_trace(const ModelOnBackend& side, const Tensors& inputs) {
  return {side, TensorRecorder(side).run(inputs)};
}

}  // namespace twinrun
