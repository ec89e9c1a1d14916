// The check `nodes` for a test side that shows its layers, and cannot run a cut.
#pragma once

#include "comparison/nodes_check.h"

namespace twinrun {

// Whether the two sides are looked into by their traces, as opposed to cuts of an ONNX test model.
bool goes_by_traces(const CheckRun& check_run);
// Why neither way is open, and what to try.
std::string why_no_layers(const CheckRun& check_run);

TraceReport trace_sample(const CheckRun& check_run, const Sample& sample, bool real_inputs, const Settings& settings);

// Uses the sample on which `check_run` did worst. Its runners must still be open.
NodesCheck check_layers(const CheckRun& check_run, const Precisions& precisions, const Samples& samples,
                        const Settings& settings);

}  // namespace twinrun
