// Looks inside two sides on a sample, for the check `nodes`, for locate and for --layers.
#pragma once

#include "data/samples.h"
#include "layers/report.h"
#include "layers/tracer.h"

namespace twinrun {

struct LayerTask {
  TraceSource reference;
  TraceSource test;
  const Samples& samples;
  size_t index = 0;  // Of the sample to look at. Others are tried only where that one leaves a doubt.
  std::vector<Pair> outputs;
  MatchRule rule;
  Tensors given;            // What the test side really gives for that sample. Empty if that is not asked about.
  bool has_failed = false;  // Its outputs mismatch, and no tolerance has a part in that.
  const Settings& settings;
  Anchors anchors;
};

// Holds the layers that `test` shows against the reference's. They prove nothing if the outputs in `unexposed` are much
// further off than those of the trace.
LayerReport judge_layers(const LayerTask& task, Tracer& test, const ReportOptions& options, const Tensors& unexposed);
// The same for a test side that shows the results of its own kernels. It also tells their faults from the file's.
LayerReport inspect_traces(const LayerTask& task);
// Whether the runtime adds two products of uint8 and int8 in 16 bits, where large ones saturate. x86 CPUs without VNNI
// do.
bool cpu_may_saturate(const std::string& cpu);

}  // namespace twinrun
