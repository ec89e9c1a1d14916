// Says what is wrong with a step in the user's terms, as far as its parameters or its results prove it.
#pragma once

#include "nodes/steps.h"

namespace twinrun {

// A clause such as "the per-channel scales are in reverse order". Empty if no simple fault gives these results.
std::string symptom_of(const graph::Model& model, const GraphStep& step);

}  // namespace twinrun
