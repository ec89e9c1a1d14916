#pragma once

#include <gmock/gmock.h>

#include "core/arrays.h"
#include "core/random.h"
#include "twinrun/error.h"

namespace twinrun {

using testing::ElementsAre;
using testing::HasSubstr;

inline Tensor floats(const std::vector<double>& values) {
  return from_doubles(DType::float32, {std::ssize(values)}, values);
}

inline Tensor normal(const Shape& shape, uint64_t seed = 0) {
  Random random(seed);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = random.normal();
  return from_doubles(DType::float32, shape, values);
}

// A copy with each element changed by `change(value, index)`.
template <typename Change>
Tensor changed(const Tensor& tensor, const Change& change) {
  std::vector<double> values = to_doubles(tensor);
  for (size_t i = 0; i < values.size(); ++i) values[i] = change(values[i], i);
  return from_doubles(tensor.dtype(), tensor.shape(), values);
}

template <typename Work>
std::string error_of(Work work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace twinrun
