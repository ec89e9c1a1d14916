// Shares one copy of the large weights among all the models derived from one model, so that saving many cuts copies
// each weight once.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "graph/model.h"

namespace twinrun::graph {

struct Extent;

// A file of external weights. It is only appended to, so a runtime may keep it mapped meanwhile. Thread-safe.
class WeightFile {
 public:
  explicit WeightFile(fs::path path);

  // Writes the model to `path`, which must be in this file's folder, and appends the weights that are not here yet.
  void save(const Model& model, const fs::path& path);

 private:
  // A file's device and inode, and the offset and the size of the bytes in it.
  using Source = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>;
  struct Copy {
    uint64_t offset = 0;
    std::shared_ptr<const InputFile> source;  // Kept open so that no other file can get its inode.
  };

  uint64_t offset_of(const Extent& extent);

  fs::path path_;
  Descriptor file_;
  uint64_t end_ = 0;
  std::mutex mutex_;
  std::map<Source, Copy> copies_;
};

}  // namespace twinrun::graph
