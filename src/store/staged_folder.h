// A folder of results that appears whole or not at all.
#pragma once

#include "runtime/process.h"

namespace twinrun {

// A scratch folder beside the target, which takes the target's place once it is complete.
class StagedFolder {
 public:
  // Throws unless the target is absent, empty, or holds `marker`, which shows that the same job wrote it before.
  StagedFolder(const fs::path& target, const std::string& marker, std::string_view flag);

  // The folder to write into before publish().
  fs::path path() const { return scratch_.path() / "new"; }
  // Replaces the target. Entries of the old target that `is_ours` rejects are the user's, and are kept.
  void publish(const std::function<bool(const std::string& name)>& is_ours);

 private:
  fs::path target_;
  Scratch scratch_;
};

}  // namespace twinrun
