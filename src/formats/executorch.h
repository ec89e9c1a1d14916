// Reads which delegates an ExecuTorch program loads, before any runtime has seen the file.
#pragma once

#include <set>

#include "core/file.h"

namespace twinrun {

// Of all its methods. Empty if the file is no such program, whatever its name is. Throws if it is a damaged one.
std::set<std::string> executorch_delegates(const fs::path& path);

}  // namespace twinrun
