// Decides whether a comparison needs the check `nodes`, makes it, and turns what it finds into a Check and causes.
#pragma once

#include "comparison/check_run.h"
#include "comparison/conclusion.h"
#include "nodes/faults.h"
#include "traces/trace_report.h"
#include "verdict/causes.h"

namespace twinrun {

struct NodesCheck {
  std::optional<Check> check;  // Absent if it was not needed, or could not be made. A note then says why not.
  std::vector<NodeFault> faults;
  std::vector<GraphStep> steps;  // Without their tensors.
  std::vector<ProvedCause> causes;
  std::vector<std::string> notes;
  // What locate needs to describe a fault, and to run it again.
  ModelOnBackend reference;
  ModelOnBackend trusted;  // The test model on a runtime that does not optimise.
  ModelOnBackend test;
  Precision precision = Precision::fp16;
  // For a test side that only shows its layers, this holds the faults and the steps.
  std::optional<TraceReport> traced;
  std::string traced_sample;
};

// Without VNNI, x86 kernels add two products of uint8 and int8 in 16 bits, where large ones saturate. This asks
// about the machine that the runner is on.
bool cpu_may_saturate(const Runner& runner);
// The first few of the lines, and how many more there are.
std::string first_faults_text(std::vector<std::string> lines);
std::string unchecked_nodes_note(const std::string& why);

// Uses the sample on which `check_run` did worst. Its runners must still be open.
NodesCheck check_nodes(const CheckRun& check_run, const Precisions& precisions, const Samples& samples,
                       const Settings& settings);

}  // namespace twinrun
