// Describes the stages of two programs, for the result of apps.
#pragma once

#include "core/json.h"
#include "twinrun/document.h"

namespace twinrun {

Json json_of(const AppStages& stages);

// A line for each stage, and what to do.
std::vector<Fact> stage_facts(const Comparison& comparison);

}  // namespace twinrun
