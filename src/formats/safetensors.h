#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// In the order of the header.
Tensors read_safetensors(const fs::path& path);
void write_safetensors(const fs::path& path, const Tensors& tensors);

}  // namespace twinrun
