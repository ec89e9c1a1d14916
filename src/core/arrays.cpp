#include "core/arrays.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/fail.h"
#include "core/text.h"
#include "core/visit.h"

namespace twinrun {
namespace {

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    const auto wide = static_cast<double>(value);
    if (std::isnan(wide)) return 0;
    if (wide >= static_cast<double>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
    return static_cast<To>(std::max(wide, static_cast<double>(std::numeric_limits<To>::min())));
  } else if constexpr (std::is_same_v<To, double>) {
    return static_cast<double>(value);
  } else {
    return To(static_cast<float>(value));
  }
}

}  // namespace

void read_doubles(const Tensor& tensor, size_t first, std::span<double> out) {
  visit_type(tensor.dtype(), [&]<typename T>(T) {
    const T* values = tensor.values<T>().data() + first;
    for (size_t i = 0; i < out.size(); ++i) out[i] = static_cast<double>(values[i]);
  });
}

double item(const Tensor& tensor, size_t index) {
  double value = 0;
  read_doubles(tensor, index, {&value, 1});
  return value;
}

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  read_doubles(tensor, 0, values);
  return values;
}

Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values) {
  const Shape flat = {static_cast<int64_t>(values.size())};
  if (dtype == DType::float64) return Tensor::copy_of(dtype, flat, values.data()).reshape(std::move(shape));
  return astype(Tensor::view_of(DType::float64, flat, values.data(), nullptr), dtype).reshape(std::move(shape));
}

Tensor astype(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = Tensor::empty(dtype, tensor.shape());
  visit_type(tensor.dtype(), [&]<typename From>(From) {
    const auto values = tensor.values<From>();
    if (dtype == DType::boolean) {
      std::ranges::transform(values, result.mutable_values<uint8_t>().begin(),
                             [](From value) { return static_cast<double>(value) != 0; });
      return;
    }
    visit_type(dtype, [&]<typename To>(To) {
      std::ranges::transform(values, result.mutable_values<To>().begin(),
                             [](From value) { return convert<To>(value); });
    });
  });
  return result;
}

AxisView axis_view(const Shape& shape, size_t axis) {
  AxisView view{.length = static_cast<size_t>(shape[axis])};
  for (size_t i = 0; i < axis; ++i) view.outer *= static_cast<size_t>(shape[i]);
  for (size_t i = axis + 1; i < shape.size(); ++i) view.inner *= static_cast<size_t>(shape[i]);
  return view;
}

Tensor transpose(const Tensor& tensor, const std::vector<size_t>& axes) {
  Shape shape;
  std::vector<int64_t> strides;
  for (const size_t axis : axes) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(static_cast<int64_t>(axis_view(tensor.shape(), axis).inner * item_size(tensor.dtype())));
  }
  return Tensor::copy_of(tensor.dtype(), shape, tensor.data(), strides);
}

Tensor take(const Tensor& tensor, size_t axis, const std::vector<int64_t>& indices) {
  const AxisView view = axis_view(tensor.shape(), axis);
  Shape shape = tensor.shape();
  shape[axis] = static_cast<int64_t>(indices.size());
  Tensor result = Tensor::empty(tensor.dtype(), shape);
  const size_t run = view.inner * item_size(tensor.dtype());
  std::byte* out = result.mutable_data();
  for (size_t outer = 0; outer < view.outer; ++outer) {
    for (const int64_t index : indices) {
      out = std::copy_n(tensor.data() + (outer * view.length + static_cast<size_t>(index)) * run, run, out);
    }
  }
  return result;
}

Tensor rows_of(const Tensor& tensor, size_t first, size_t count) {
  Shape shape = tensor.shape();
  const size_t row_bytes = axis_view(shape, 0).inner * item_size(tensor.dtype());
  shape[0] = static_cast<int64_t>(count);
  return Tensor::view_of(tensor.dtype(), std::move(shape), tensor.data() + first * row_bytes,
                         std::make_shared<Tensor>(tensor));
}

Tensor copy(const Tensor& tensor) { return Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data()); }

bool identical(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.size() == 0 || std::memcmp(a.data(), b.data(), a.nbytes()) == 0);
}

Shape unravel_index(size_t index, const Shape& shape) {
  Shape position(shape.size(), 0);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 0) break;
    position[axis] = static_cast<int64_t>(index) % shape[axis];
    index /= static_cast<size_t>(shape[axis]);
  }
  return position;
}

const Tensor& at(const Tensors& tensors, std::string_view name) {
  const Tensor* found = find(tensors, name);
  if (found == nullptr)
    fail_runtime("tensor '{}' was expected, and only {} came", name, quoted_list(names_of(tensors)));
  return *found;
}

void put(Tensors& tensors, const std::string& name, const Tensor& tensor) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  if (found == tensors.end()) {
    tensors.push_back({name, tensor});
  } else {
    found->tensor = tensor;
  }
}

Port port_of(const NamedTensor& named) {
  std::vector<Axis> axes;
  for (const int64_t size : named.tensor.shape()) axes.push_back({.size = size});
  return {.name = named.name, .dtype = named.tensor.dtype(), .axes = axes};
}

void for_each_block(const Tensor& tensor, const std::function<void(size_t, std::span<const double>)>& use) {
  constexpr size_t block = 4096;
  std::vector<double> values;
  for (size_t first = 0; first < tensor.size(); first += block) {
    values.resize(std::min(block, tensor.size() - first));
    read_doubles(tensor, first, values);
    use(first, values);
  }
}

TensorIndex::TensorIndex(const Tensors& tensors) : tensors_(tensors) {
  for (const auto& [name, tensor] : tensors) by_name_.try_emplace(name, &tensor);
}

const Tensor* TensorIndex::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const Tensor& TensorIndex::at(std::string_view name) const {
  const Tensor* found = find(name);
  return found != nullptr ? *found : twinrun::at(tensors_, name);
}

}  // namespace twinrun
