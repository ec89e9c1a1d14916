// Says what is wrong in a step that fails, and at which of the reference's layers it begins.
#pragma once

#include "traces/trace_step.h"

namespace twinrun {

struct StepSymptom {
  size_t reference_layer = 0;
  std::string text;  // A sentence, or nothing.
};

// A converter fuses several of the reference's layers into one, so the step's result is searched for signs of which.
StepSymptom symptom_of(const TraceStep& step, const LayerTrace& reference);

}  // namespace twinrun
