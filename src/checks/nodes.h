// The check `nodes`, which judges each layer against its own rounding. docs/locate.md gives the method.
#pragma once

#include "checks/comparison_run.h"
#include "checks/weights.h"
#include "layers/inspection.h"

namespace twinrun {

// One call of a model with state gives that state too, which the steps did not compare.
std::vector<Pair> outputs_of_one_call(const SinglePass& pass);

// The outcome of a check that has found these.
CheckOutcome failure_of(const std::vector<LayerFault>& faults, Check check);

// Why the layers of this pair cannot be judged, and what to try. Nothing if they can.
std::optional<Unanswered> why_unseen(const TraceSource& reference, const TraceSource& test);
// Whether locate looks into the two sides by their traces, as opposed to cuts of an ONNX test model.
bool goes_by_traces(const CheckRun& check_run);
// Why one of the sides shows no layers, and what to try.
std::string why_no_layers(const CheckRun& check_run);

// Looks into the models of `check_run`, whose runners must still be open. What it finds goes into `run.nodes`.
CheckOutcome check_nodes(ComparisonRun& run, Pass& pass, const CheckRun& check_run, WeightsCheck& weights,
                         const Settings& settings);

}  // namespace twinrun
