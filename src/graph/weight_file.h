// One copy of the large weights for all the models that are derived from one, so that saving a cut copies none twice.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "graph/model.h"

namespace twinrun::graph {

struct Extent;

// It only grows, so a runtime may have it mapped meanwhile. From any thread.
class WeightFile {
 public:
  explicit WeightFile(fs::path path);

  // Writes the model to `path`, which is in the same folder, and adds those of its weights that are new.
  void save(const Model& model, const fs::path& path);

 private:
  // A file's device and inode, and the offset and the size of the bytes in it.
  using Source = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>;
  struct Copy {
    uint64_t offset = 0;
    std::shared_ptr<const InputFile> source;  // While it is open, no other file gets its inode.
  };

  uint64_t offset_of(const Extent& extent);

  fs::path path_;
  Descriptor file_;
  uint64_t end_ = 0;
  std::mutex mutex_;
  std::map<Source, Copy> copies_;
};

}  // namespace twinrun::graph
