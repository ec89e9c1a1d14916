#include "execution/derived_files.h"

#include <fmt/format.h>

namespace twinrun {

DerivedFiles::Folder& DerivedFiles::folder() {
  const std::scoped_lock lock(mutex_);
  if (!folder_) folder_ = std::make_unique<Folder>();
  return *folder_;
}

void DerivedFiles::with_file(const graph::Model& model, const std::function<void(const fs::path&)>& use) {
  const fs::path path = folder().scratch.path() / fmt::format("model{}.onnx", serial_++);
  folder().weights.save(model, path);
  std::error_code ignored;
  try {
    use(path);
  } catch (...) {
    fs::remove(path, ignored);
    throw;
  }
  fs::remove(path, ignored);
}

}  // namespace twinrun
