// Holds the reference against each test side, with every check that the verdict needs. compare and locate start here.
#pragma once

#include <deque>

#include "comparison/check_run.h"
#include "comparison/conclusion.h"
#include "comparison/nodes_check.h"
#include "comparison/unreached.h"
#include "verdict/causes.h"

namespace twinrun {

// The comparison of one test side with the reference: its result, and the loaded models behind it.
struct ComparisonRun {
  Comparison comparison;
  Precisions precisions;
  Capabilities test_capabilities;
  Scope scope = Scope::tensors;
  std::deque<CheckRun> check_runs;
  NodesCheck nodes;
  std::optional<CoverageTracker> coverage;
  std::vector<CauseKind> cause_kinds;  // Of the causes that were proved on tensors, best first.

  // Null if that check was not made.
  CheckRun* find_check(CheckKind kind);
  // The most precise run of the test side itself.
  CheckRun& most_precise_run();
  // The failed check that isolates the fault best: that of the export alone, or else the most precise run.
  CheckRun* most_isolating_failure();
  void add_cause(const ProvedCause& cause);
};

struct ComparisonSet {
  std::deque<ComparisonRun> runs;  // One for each test side.
  Samples samples;
  std::vector<FileHash> files;
};

// Loads all sides, runs the samples and gives the verdicts. The models stay loaded, for the search for causes.
ComparisonSet run_comparisons(const CompareOptions& options);

}  // namespace twinrun
