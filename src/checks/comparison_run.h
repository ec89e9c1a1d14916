// A comparison while it is made and looked into: its result, its checks, and the loaded models behind them.
#pragma once

#include <deque>

#include "checks/plan.h"
#include "layers/report.h"
#include "layers/weights/inspection.h"
#include "passes/pass.h"
#include "verdict/causes.h"

namespace twinrun {

// What differs between the two sides, and so what the verdict says something about.
enum class Scope { optimizer, runtime, export_only, export_and_runtime, tensors };

// The comparison of one test side with the reference.
struct ComparisonRun {
  Comparison comparison;
  CheckPlan plan;
  Precisions precisions;
  Capabilities test_capabilities;
  Scope scope = Scope::tensors;
  std::deque<CheckRun> check_runs;     // The first is `as_configured`. There are none if a side could not be loaded.
  LayerReport nodes;                   // What the check of that name has found.
  WeightReport weights;                // Likewise.
  std::vector<CauseKind> cause_kinds;  // Of the causes that were proved on tensors, best first.
  std::vector<ProvedCause> causes;     // Those causes themselves.
  bool covers_files = false;           // Whether what ships beside the weights is compared too.
  std::vector<ProvedCause> shipped_causes;  // One for each of those checks that has failed.
  std::string scope_addition;

  // Whether a check of the network itself has failed.
  bool has_wrong_network() const;
  // Null if that check was not made.
  CheckRun* find_check(CheckKind kind);
  // The most precise run of the test side itself.
  CheckRun& most_precise_run();
  // The failed check that isolates the fault best: that of the export alone, or else the most precise run. Null for a
  // comparison over steps, whose samples cannot be run again one by one.
  CheckRun* most_isolating_failure();
  // For a comparison over steps: of the checks that have a wrong step, the one that says most about it.
  CheckRun* first_wrong_steps();
  void add_cause(const ProvedCause& cause);
  void add_note(const std::string& note);
};

// The pass refers to the options and the sides, which therefore stay where they are when the set moves.
struct ComparisonSet {
  std::unique_ptr<CompareOptions> options;
  std::unique_ptr<Sides> sides;
  std::unique_ptr<Pass> pass;
  std::deque<ComparisonRun> runs;  // One for each test side.
  Samples samples;
  std::vector<FileHash> files;
};

}  // namespace twinrun
