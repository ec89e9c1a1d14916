// Holds the reference against each test side, with every check that the verdict needs. compare and locate start here.
#pragma once

#include <deque>

#include "comparison/check_run.h"
#include "comparison/conclusion.h"
#include "comparison/nodes_check.h"
#include "comparison/sides.h"
#include "comparison/unreached.h"
#include "verdict/causes.h"

namespace twinrun {

// One pass of a sequence, with its state among the inputs. It can be looked into as any model without state can.
struct SinglePass {
  ModelOnBackend reference;
  ModelOnBackend test;
  Sample sample;
};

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
  std::vector<ProvedCause> causes;     // Those causes themselves.
  // A comparison over steps has no check_runs. It has the passes that may show its first wrong step, likeliest first,
  // and those that cover each file of the model, for the check of nodes and for --layers.
  std::vector<SinglePass> wrong_passes;
  std::vector<SinglePass> whole_passes;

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

// A run with its reports, notes and load errors, and no checks yet.
ComparisonRun begin_run(const PendingSide& reference, const PendingSide& test);

// Loads all sides, runs the samples and gives the verdicts. The models stay loaded, for the search for causes.
// `samples` stand in for the inputs that the options describe.
ComparisonSet run_comparisons(Sides sides, const CompareOptions& options,
                              const std::optional<Samples>& samples = std::nullopt);

}  // namespace twinrun
