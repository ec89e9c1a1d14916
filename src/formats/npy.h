// NumPy's .npy and .npz. Fortran order and big-endian data are read into contiguous, native tensors.
#pragma once

#include <functional>

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// Fills a buffer with the next bytes of a stream.
using ReadBytes = std::function<void(void*, size_t)>;

struct NpyHeader {
  DType dtype = DType::float32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

// The stream is `size` bytes long, and `source` names it in errors. parse_npy_header leaves the stream at the first
// element.
NpyHeader parse_npy_header(const ReadBytes& read, uint64_t size, const std::string& source);
Tensor parse_npy(const ReadBytes& read, uint64_t size, const std::string& source);
Tensor parse_npy(std::string_view bytes, const std::string& source);
std::string npy_header(const Tensor& tensor);

Tensor read_npy(const fs::path& path);
void write_npy(const fs::path& path, const Tensor& tensor);
// If NumPy numbered all the members itself (arr_0, arr_1, ...), the tensors have empty names.
Tensors read_npz(const fs::path& path);
// Calls `take` with each member's name and stream. It must read the stream to the end.
void for_each_npz_member(const fs::path& path,
                         const std::function<void(const std::string& name, const ReadBytes&, uint64_t size)>& take);
void write_npz(const fs::path& path, const Tensors& tensors);

}  // namespace twinrun
