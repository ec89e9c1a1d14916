#include "formats/onnx_tensor.h"

#include <onnx/onnx_pb.h>

#include "core/fail.h"
#include "core/onnx_types.h"
#include "core/text.h"
#include "core/visit.h"

namespace twinrun {
namespace {

template <typename Field>
Tensor from_field(const Field& field, DType dtype, const Shape& shape, const std::string& source) {
  if (static_cast<size_t>(field.size()) != element_count(shape)) {
    fail_input("{} has shape {} and {} values", source, shape_text(shape), field.size());
  }
  // The 16-bit floats are stored as their bits.
  const bool as_bits = dtype == DType::float16 || dtype == DType::bfloat16;
  Tensor tensor = Tensor::empty(dtype, shape);
  visit_type(as_bits ? DType::uint16 : dtype, [&]<typename T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      std::ranges::transform(field, tensor.mutable_values<T>().begin(),
                             [](auto value) { return static_cast<T>(value); });
    }
  });
  return tensor;
}

}  // namespace

std::string onnx_type_name(int code) {
  if (!onnx::TensorProto::DataType_IsValid(code)) return fmt::format("type {}", code);
  return lowercase(onnx::TensorProto::DataType_Name(code));
}

Tensor from_proto(const onnx::TensorProto& proto, const std::string& source) {
  const auto dtype = from_onnx_type(proto.data_type());
  if (!dtype)
    fail_input("{} has type {}; the types read are {}", source, onnx_type_name(proto.data_type()), supported_types);
  if (proto.data_location() == onnx::TensorProto::EXTERNAL)
    fail_input("{} keeps its data in another file; save it inline", source);
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (proto.has_raw_data()) {
    if (proto.raw_data().size() != element_count(shape) * item_size(*dtype)) {
      fail_input("{} is {}{} and has {} bytes", source, to_string(*dtype), shape_text(shape), proto.raw_data().size());
    }
    return Tensor::copy_of(*dtype, shape, proto.raw_data().data());
  }
  switch (*dtype) {
    case DType::float32: return from_field(proto.float_data(), *dtype, shape, source);
    case DType::float64: return from_field(proto.double_data(), *dtype, shape, source);
    case DType::int64: return from_field(proto.int64_data(), *dtype, shape, source);
    case DType::uint32:
    case DType::uint64: return from_field(proto.uint64_data(), *dtype, shape, source);
    default: return from_field(proto.int32_data(), *dtype, shape, source);
  }
}

void to_proto(const NamedTensor& named, onnx::TensorProto& proto) {
  proto.set_name(named.name);
  proto.set_data_type(to_onnx_type(named.tensor.dtype()));
  for (const int64_t size : named.tensor.shape()) proto.add_dims(size);
  proto.set_raw_data(std::string(reinterpret_cast<const char*>(named.tensor.data()), named.tensor.nbytes()));
}

NamedTensor read_pb(const fs::path& path) {
  onnx::TensorProto proto;
  // A SequenceProto parses too, with its fields in the wrong places.
  if (!proto.ParseFromString(read_file(path)) || !proto.has_data_type() || proto.has_segment() ||
      !proto.unknown_fields().empty()) {
    fail_input("{} is not an ONNX TensorProto. Sequences, maps and optionals are not read; save plain tensors",
               path.string());
  }
  return {proto.name(), from_proto(proto, path.string())};
}

void write_pb(const fs::path& path, const NamedTensor& named) {
  onnx::TensorProto proto;
  to_proto(named, proto);
  std::string bytes;
  if (!proto.SerializeToString(&bytes)) fail_input("cannot write {}: a .pb file holds at most 2 GB", path.string());
  write_file(path, bytes);
}

}  // namespace twinrun
