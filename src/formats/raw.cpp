#include "formats/raw.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {

bool is_raw(const fs::path& path) {
  const std::string kind = extension_of(path);
  return kind == ".bin" || kind == ".raw" || kind == ".dat";
}

Tensor read_raw(const fs::path& path, DType dtype, Shape shape) {
  const InputFile file(path);
  const auto is_open = [](int64_t size) { return size < 0; };
  if (std::ranges::count_if(shape, is_open) > 1) {
    fail_input("{} is raw bytes, and its shape is not known; state it with --shape", path.string());
  }
  if (const auto open = std::ranges::find_if(shape, is_open); open != shape.end()) {
    *open = 1;
    *open = static_cast<int64_t>(file.size() / std::max<size_t>(element_count(shape) * item_size(dtype), 1));
  }
  const uint64_t needed = element_count(shape) * item_size(dtype);
  if (needed != file.size()) {
    fail_input("{} has {} bytes, and {}{} takes {}. State its real shape and type with --shape and --dtype",
               path.string(), file.size(), to_string(dtype), shape_text(shape), needed);
  }
  Tensor tensor = Tensor::empty(dtype, shape);
  file.read(0, tensor.mutable_data(), needed);
  return tensor;
}

}  // namespace twinrun
