#pragma once

#include "jobs/engine/contest.h"

namespace twinrun {

// Puts the error of every layer into the comparison, or a note that says why it cannot be had.
void compare_layers(Entry& entry, const Samples& samples, const Settings& settings);

}  // namespace twinrun
