// The folder that `twinrun watch` saves, which can be judged on another machine. docs/apps.md describes the format.
#pragma once

#include "watch/program.h"

namespace twinrun {

inline constexpr int watch_version = 1;
inline constexpr const char* watch_index = "watch.json";

// Completes the folder in which the program was run: with its models, and the index.
void save_watched(const fs::path& folder, const Watched& watched, const ProgramInputs& inputs);

// Throws unless it was saved for the very same inputs.
Watched open_watched(const fs::path& folder, const ProgramInputs& inputs);

}  // namespace twinrun
