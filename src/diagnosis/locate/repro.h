// Writes reproducers: the smallest model that fails, with its data in the layout of ONNX's own tests.
#pragma once

#include "diagnosis/locate/finding.h"
#include "store/staged_folder.h"

namespace twinrun {

// Collects a reproducer for each culprit in a staging folder, which publish() then puts in place.
class ReproWriter {
 public:
  // Checks the folder at once, before any work is done.
  explicit ReproWriter(const fs::path& folder);

  // Writes the files, and runs the model from them. If it still fails, this sets the culprit's `repro` and returns
  // nothing. Otherwise it returns the reason why there is no reproducer.
  std::optional<std::string> add(Finding& finding, const Comparison& comparison, const Provenance& machine);
  // Leaves the user's folder untouched if no reproducer was added.
  void publish();

 private:
  fs::path folder_;
  StagedFolder staged_;
  size_t count_ = 0;
};

}  // namespace twinrun
