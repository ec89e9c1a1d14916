// Arrays whose first axis counts samples, read a few rows at a time.
#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

// One array, which stays on disk if its layout allows.
struct ArrayFile {
  std::string name;  // Empty for a .npy file.
  DType dtype = DType::float32;
  Shape shape;
  // The file and the offset of the first row, if the array is stored in C order and little-endian.
  std::shared_ptr<const InputFile> file;
  uint64_t offset = 0;
  std::optional<Tensor> whole;  // Otherwise the whole array is converted and kept here.

  // Fills `rows`, which has the array's type and row shape, starting at the row `first`. Thread-safe.
  void read(size_t first, Tensor& rows) const;
  // Maps the rows from the file, or returns nullopt if that is not possible. Only a worker may read the result; see
  // SharedBlock::of_file.
  std::optional<Tensor> map(size_t first, size_t count) const;
  size_t row_bytes() const;
  Shape shape_of(size_t rows) const;
  Tensor row(size_t index) const;
};

// Opens a .npy file, or every member of an .npz. Members are unpacked into temporary files.
std::vector<ArrayFile> open_arrays(const fs::path& path);

}  // namespace twinrun
