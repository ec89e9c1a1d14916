// NumPy's .npy and .npz. Fortran order and big-endian data are read into contiguous, native tensors.
#pragma once

#include <functional>

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// `read` fills a buffer with the next bytes of a stream that is `size` bytes long. `source` names it in errors.
Tensor parse_npy(const std::function<void(void*, size_t)>& read, uint64_t size, const std::string& source);
Tensor parse_npy(std::string_view bytes, const std::string& source);
std::string npy_header(const Tensor& tensor);

Tensor read_npy(const fs::path& path);
// Members that NumPy numbered itself (arr_0, arr_1, ...) have no names.
Tensors read_npz(const fs::path& path);
void write_npz(const fs::path& path, const Tensors& tensors);

}  // namespace twinrun
