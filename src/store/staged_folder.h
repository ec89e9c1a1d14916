// A folder of results that appears whole or not at all.
#pragma once

#include "runtime/process.h"

namespace twinrun {

class StagedFolder {
 public:
  // Throws unless the target is absent, empty, or holds `marker`, which shows that the same job wrote it before.
  StagedFolder(const fs::path& target, const std::string& marker, std::string_view flag);

  // Where to write.
  fs::path path() const { return scratch_.path() / "new"; }
  // Replaces the target. Anything else that the user has put there is kept.
  void publish(const std::function<bool(const std::string& name)>& is_ours);

 private:
  fs::path target_;
  Scratch scratch_;
};

}  // namespace twinrun
