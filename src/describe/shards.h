// Reads the saved results of a run's shards.
#pragma once

#include "core/file.h"
#include "core/json.h"

namespace twinrun {

// Returns the results in the order of the shards. Throws unless the files are all the shards of one run, each once.
std::vector<Json> read_shards(const std::vector<fs::path>& files);

// Removes these flags, and their values, from a command line.
std::vector<std::string> without_flags(const std::vector<std::string>& words, const std::vector<std::string>& flags);

}  // namespace twinrun
