#pragma once

#include "jobs/engine/contest.h"

namespace twinrun {

// Adds the check "other_shapes" to a comparison that matches: the first sample again, with each dynamic axis in turn
// twice as long. A size that was frozen at export shows there.
void check_other_shapes(Entry& entry, const Samples& samples, const Settings& settings);

}  // namespace twinrun
