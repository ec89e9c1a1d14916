// The value of every tensor in an ONNX model, on one sample.
#pragma once

#include <unordered_map>

#include "execution/model_on_backend.h"

namespace twinrun {

class Trace {
 public:
  // `values` holds the model's inputs and its inner tensors.
  Trace(ModelOnBackend side, Tensors values);

  const ModelOnBackend& side() const { return side_; }
  const graph::Model& model() const { return side_.onnx(); }
  const Tensors& values() const { return values_; }
  // Null for a tensor that was not recorded, such as a constant.
  const Tensor* find(const std::string& name) const;
  const Tensor& at(const std::string& name) const;

  // Whether the tensor stands for real numbers: it is float, or holds integers with a known scale.
  bool is_real(const std::string& name) const;
  // The real numbers that `value` stands for, if it is the content of that tensor.
  Tensor as_real(const std::string& name, const Tensor& value) const;

 private:
  ModelOnBackend side_;
  Tensors values_;
  std::unordered_map<std::string, size_t> places_;
};

// Runs the side's model with every inner tensor exposed.
Trace record_trace(const ModelOnBackend& side, const Tensors& inputs);

}  // namespace twinrun
