// Reads and writes .safetensors files.
#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// The tensors come in the order of the file's header.
Tensors read_safetensors(const fs::path& path);
// Throws if the file lacks bytes that its header promises. It reads no tensor, so they may be of any type.
void require_whole_safetensors(const InputFile& file);
void write_safetensors(const fs::path& path, const Tensors& tensors);

}  // namespace twinrun
