#include "formats/array_file.h"

#include <algorithm>
#include <cstdlib>

#include <fcntl.h>
#include <unistd.h>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/shared_memory.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

ArrayFile open_npy(const std::shared_ptr<const InputFile>& file, const std::string& name, const std::string& source) {
  uint64_t offset = 0;
  const auto read = [&](void* out, size_t count) { file->read(std::exchange(offset, offset + count), out, count); };
  const NpyHeader header = parse_npy_header(read, file->size(), source);
  if (header.shape.empty()) fail_input("{} is a single number; its first axis should count the samples", source);
  ArrayFile array{name, header.dtype, header.shape};
  if (header.fortran_order || header.big_endian) {
    offset = 0;
    array.whole = parse_npy(read, file->size(), source);
  } else {
    array.file = file;
    array.offset = offset;
  }
  return array;
}

// Copies the stream into a temporary file. The file is unlinked before anything is written, so even a crash leaves
// nothing behind.
std::shared_ptr<const InputFile> unpacked(const ReadBytes& read, uint64_t size) {
  std::string path = fs::temp_directory_path() / "twinrun-XXXXXX";
  const Descriptor fd(mkostemp(path.data(), O_CLOEXEC));
  if (!fd.is_open()) fail_write(path);
  unlink(path.c_str());
  OutputFile file(fd.get(), path);
  std::vector<char> block(1 << 20);
  for (uint64_t done = 0; done < size; done += block.size()) {
    const size_t count = std::min<uint64_t>(block.size(), size - done);
    read(block.data(), count);
    file.write(block.data(), count);
  }
  return std::make_shared<InputFile>(fmt::format("/proc/self/fd/{}", fd.get()));
}

}  // namespace

void ArrayFile::read(size_t first, Tensor& rows) const {
  if (whole) {
    std::copy_n(whole->data() + first * row_bytes(), rows.nbytes(), rows.mutable_data());
  } else {
    file->read(offset + first * row_bytes(), rows.mutable_data(), rows.nbytes());
  }
}

std::optional<Tensor> ArrayFile::map(size_t first, size_t count) const {
  if (whole || offset % item_size(dtype) != 0) return std::nullopt;
  const auto block = SharedBlock::of_file(*file, offset + first * row_bytes(), count * row_bytes());
  if (!block) return std::nullopt;
  return Tensor::view_of(dtype, shape_of(count), block->bytes().data(), block);
}

size_t ArrayFile::row_bytes() const { return axis_view(shape, 0).inner * item_size(dtype); }

Shape ArrayFile::shape_of(size_t rows) const {
  Shape part = shape;
  part[0] = static_cast<int64_t>(rows);
  return part;
}

Tensor ArrayFile::row(size_t index) const {
  Tensor one = Tensor::empty(dtype, shape_of(1));
  read(index, one);
  return one;
}

std::vector<ArrayFile> open_arrays(const fs::path& path) {
  if (extension_of(path) != ".npz") return {open_npy(std::make_shared<InputFile>(path), "", path)};
  std::vector<ArrayFile> arrays;
  for_each_npz_member(path, [&](const std::string& name, const ReadBytes& read, uint64_t size) {
    arrays.push_back(open_npy(unpacked(read, size), name, fmt::format("'{}' in {}", name, path.string())));
  });
  return arrays;
}

}  // namespace twinrun
