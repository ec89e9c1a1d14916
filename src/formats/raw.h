// Reads tensors stored as bare little-endian bytes, as C programs and embedded boards write them.
#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

bool is_raw(const fs::path& path);
// One size may be negative, and is then taken from the length of the file.
Tensor read_raw(const fs::path& path, DType dtype, Shape shape);

}  // namespace twinrun
