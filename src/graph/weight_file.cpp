#include "graph/weight_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fail.h"
#include "graph/storage.h"

namespace twinrun::graph {

WeightFile::WeightFile(fs::path path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) fail_write(path_);
}

uint64_t WeightFile::offset_of(const Extent& extent) {
  struct stat status{};
  if (fstat(extent.file->fd(), &status) != 0)
    fail_input("cannot read {}: {}", extent.file->path().string(), system_reason());
  const Source source(status.st_dev, status.st_ino, extent.offset, extent.size);
  const std::scoped_lock lock(mutex_);
  if (const auto known = copies_.find(source); known != copies_.end()) return known->second.offset;
  // A copy that failed may have left the position anywhere.
  if (lseek(file_.get(), static_cast<off_t>(end_), SEEK_SET) < 0) fail_write(path_);
  OutputFile file(file_.get(), path_);
  const uint64_t size = write_weight(extent, file);
  copies_[source] = {end_, extent.file};
  return std::exchange(end_, end_ + size);
}

void WeightFile::save(const Model& model, const fs::path& path) {
  write_structure(model.storage(), path, path_.filename(), [&](const Extent& extent) { return offset_of(extent); });
}

}  // namespace twinrun::graph
