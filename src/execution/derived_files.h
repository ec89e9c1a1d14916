// A temporary folder for the cuts and other variants of a model, which share one copy of its weights.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "graph/weight_file.h"
#include "runtime/process.h"

namespace twinrun {

// The folder is made when it is first needed. Any thread may use this class.
class DerivedFiles {
 public:
  // Saves the model and calls `use` with its path. The file is then removed, and its weights stay for later models.
  void with_file(const graph::Model& model, const std::function<void(const fs::path&)>& use);

 private:
  struct Folder {
    Scratch scratch;
    graph::WeightFile weights{scratch.path() / "weights"};
  };

  Folder& folder();

  std::mutex mutex_;
  std::unique_ptr<Folder> folder_;
  std::atomic<size_t> serial_ = 0;
};

}  // namespace twinrun
