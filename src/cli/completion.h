// Generates shell completion scripts from the commands' own lists of arguments.
#pragma once

#include "cli/arguments.h"

namespace twinrun::cli {

std::string completion_script(const std::string& shell, const std::vector<Command>& commands);

// The arguments that start with a dash.
std::vector<std::string> flags_of(const Command& command);

}  // namespace twinrun::cli
