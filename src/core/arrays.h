// Small operations on tensors, named as NumPy names them.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "twinrun/port.h"
#include "twinrun/tensor.h"

namespace twinrun {

double item(const Tensor& tensor, size_t index);
// Widens elements [first, first + out.size()), so that a large tensor can be read in blocks.
void read_doubles(const Tensor& tensor, size_t first, std::span<double> out);
std::vector<double> to_doubles(const Tensor& tensor);
// Values beyond an integer type's range are clamped.
Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values);
Tensor astype(const Tensor& tensor, DType dtype);
Tensor transpose(const Tensor& tensor, const std::vector<size_t>& axes);
// Element i along the axis comes from element indices[i].
Tensor take(const Tensor& tensor, size_t axis, const std::vector<int64_t>& indices);
// Rows [first, first + count) of the first axis, without a copy.
Tensor rows_of(const Tensor& tensor, size_t first, size_t count);
// The copy owns its bytes, so it does not keep a larger buffer alive as a view would.
Tensor copy(const Tensor& tensor);
// Whether the two tensors have the same type, shape and bytes.
bool identical(const Tensor& a, const Tensor& b);
Shape unravel_index(size_t index, const Shape& shape);

// A shape seen from one axis: the product of the sizes before it, its own size, and the product after it.
struct AxisView {
  size_t outer = 1;
  size_t length = 1;
  size_t inner = 1;
};
AxisView axis_view(const Shape& shape, size_t axis);

// Throws if no tensor has that name.
const Tensor& at(const Tensors& tensors, std::string_view name);
// Replaces the tensor of that name, or adds it at the end.
void put(Tensors& tensors, const std::string& name, const Tensor& tensor);
Port port_of(const NamedTensor& named);

template <typename Range>
std::vector<std::string> names_of(const Range& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& named : items) names.push_back(named.name);
  return names;
}

// Calls `use(first, values)` for each block of the elements in turn, so that a large tensor needs no copy.
void for_each_block(const Tensor& tensor, const std::function<void(size_t, std::span<const double>)>& use);

// Finds tensors by name at once, where there may be thousands. The list must outlive it, and must not change.
class TensorIndex {
 public:
  explicit TensorIndex(const Tensors& tensors);

  const Tensor* find(std::string_view name) const;
  const Tensor& at(std::string_view name) const;

 private:
  const Tensors& tensors_;
  std::unordered_map<std::string_view, const Tensor*> by_name_;
};

}  // namespace twinrun
