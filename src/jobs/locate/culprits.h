// Chooses how to search a comparison that mismatches, and puts the culprits into it.
#pragma once

#include "jobs/engine/contest.h"
#include "jobs/locate/repro.h"

namespace twinrun {

// `repro` may be null.
void find_culprits(Entry& entry, ReproWriter* repro, const Settings& settings);

// The side that stands for the truth about the test side's own model: the reference's back end if that takes ONNX,
// else ONNX Runtime without optimisation.
Side reference_for_test_model(const Trial& trial, const Settings& settings);

}  // namespace twinrun
