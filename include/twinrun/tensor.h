// A contiguous, row-major array. Copies share their bytes, so only the code that created a tensor may write to it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun/dtype.h"

namespace twinrun {

using Shape = std::vector<int64_t>;

class Tensor {
 public:
  Tensor() = default;

  // The elements are not initialised.
  static Tensor empty(DType dtype, Shape shape);
  static Tensor copy_of(DType dtype, Shape shape, const void* data);
  // A contiguous copy of strided memory. Strides are in bytes, and may be zero or negative.
  static Tensor copy_of(DType dtype, Shape shape, const void* first, std::span<const int64_t> byte_strides);
  // No copy: `owner` keeps `data` alive, and `data` is aligned for the type.
  static Tensor view_of(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  size_t size() const { return size_; }
  size_t nbytes() const { return size_ * item_size(dtype_); }
  const std::byte* data() const { return data_; }
  std::byte* mutable_data() { return data_; }

  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_), nbytes() / sizeof(T)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(data_), nbytes() / sizeof(T)};
  }

  Tensor reshape(Shape shape) const;

 private:
  DType dtype_ = DType::float32;
  Shape shape_ = {0};
  size_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

struct NamedTensor {
  std::string name;  // Empty where the source has no names.
  Tensor tensor;
};

// The inputs or the outputs of one run, in order.
using Tensors = std::vector<NamedTensor>;

const Tensor* find(const Tensors& tensors, std::string_view name);

// Throws on a negative size, and on a shape too large to address.
size_t element_count(const Shape& shape);

}  // namespace twinrun
