// Reproducers, in ONNX's test-data layout.
#pragma once

#include "diagnosis/locate/replay.h"
#include "store/staged_folder.h"

namespace twinrun {

class ReproWriter {
 public:
  // Checks the folder at once, before any work is done.
  explicit ReproWriter(const fs::path& folder);

  // Writes the files, runs them as they were written, and sets `repro` if they still fail. Otherwise says why not.
  std::optional<std::string> add(Finding& finding, const Comparison& comparison, const Provenance& machine);
  // Nothing is touched if no reproducer was added.
  void publish();

 private:
  fs::path folder_;
  StagedFolder staged_;
  size_t count_ = 0;
};

}  // namespace twinrun
