// Arrays whose first axis counts samples, read a few rows at a time.
#pragma once

#include "core/file.h"
#include "twinrun/tensor.h"

namespace twinrun {

struct ArrayFile {
  std::string name;  // Empty for a .npy file.
  DType dtype = DType::float32;
  Shape shape;
  // Where the rows lie, if the file has them as a tensor does.
  std::shared_ptr<const InputFile> file;
  uint64_t offset = 0;
  std::optional<Tensor> whole;  // Else, the array in memory.

  // Fills a tensor of the array's type and row shape, from the row `first` on. From any thread.
  void read(size_t first, Tensor& rows) const;
  // A view of the file itself, if there can be one. SharedBlock::of_file says who may read it.
  std::optional<Tensor> map(size_t first, size_t count) const;
  size_t row_bytes() const;
  Shape shape_of(size_t rows) const;
  Tensor row(size_t index) const;
};

// A .npy file, or each member of an .npz, which is unpacked into a temporary file for that.
std::vector<ArrayFile> open_arrays(const fs::path& path);

}  // namespace twinrun
