// A release of a runtime that lies in a folder of its own, for version=.
#pragma once

#include <memory>

#include "runtime/built_ins.h"

namespace twinrun {

struct Release {
  fs::path folder;                          // What pip has installed.
  fs::path python;                          // The interpreter that it was installed for.
  std::shared_ptr<const Descriptor> lease;  // Keeps the cache from pruning it.

  // The C library, unless the wheel has none. Then the Python worker runs it.
  std::optional<fs::path> library(const BuiltIn& built_in) const;
  // The start of a command that runs the interpreter with the folder before all other packages.
  std::vector<std::string> python_command() const;
};

}  // namespace twinrun
