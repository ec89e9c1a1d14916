#pragma once

#include "core/file.h"
#include "core/json.h"

namespace twinrun {

// In order. Throws unless they are all the shards of one run, each once.
std::vector<Json> read_shards(const std::vector<fs::path>& files);

// The words without those flags and their values.
std::vector<std::string> without_flags(const std::vector<std::string>& words, const std::vector<std::string>& flags);

}  // namespace twinrun
