// Chooses how to search a comparison that mismatches, and puts the culprits into it.
#pragma once

#include "jobs/engine/contest.h"
#include "jobs/locate/repro.h"

namespace twinrun {

// `repro` may be null.
void find_culprits(Entry& entry, ReproWriter* repro, const Settings& settings);

}  // namespace twinrun
