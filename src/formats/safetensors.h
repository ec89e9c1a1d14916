// Reads and writes .safetensors files.
#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// The tensors come in the order of the file's header.
Tensors read_safetensors(const fs::path& path);
void write_safetensors(const fs::path& path, const Tensors& tensors);

}  // namespace twinrun
