// ONNX's TensorProto, in memory and as the .pb files of a test_data_set_N folder.
#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace onnx {
class TensorProto;
}

namespace twinrun {

// The proto must hold its own data. `source` names it in errors.
Tensor from_proto(const onnx::TensorProto& proto, const std::string& source);
void to_proto(const NamedTensor& named, onnx::TensorProto& proto);
// ONNX's name for an element type, in lower case.
std::string onnx_type_name(int code);

NamedTensor read_pb(const fs::path& path);
void write_pb(const fs::path& path, const NamedTensor& named);

}  // namespace twinrun
