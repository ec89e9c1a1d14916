// diff: judges recordings and saved tensors as compare judges live runs.
#include "checks/engine.h"
#include "data/provenance.h"
#include "diagnosis/causes/explain.h"
#include "diagnosis/locate/culprits.h"
#include "passes/saved_pass.h"

namespace twinrun {

CompareResult diff(const DiffOptions& options) {
  ComparisonSet set = compare_saved(options);
  ComparisonRun& run = set.runs.front();
  if (options.layers) {
    if (!run.nodes.faults.empty()) find_culprits(run, nullptr, options.settings);
  } else {
    const CheckRun& precise = run.most_precise_run();
    const SavedRun& reference = dynamic_cast<const SavedPass&>(*set.pass).reference();
    explain_saved(run.comparison,
                  (precise.accumulator.failed_samples().empty() ? run.check_runs.front() : precise).accumulator,
                  [&](const FailedSample& each, Precision precision) {
                    return stored_noise(reference, each.index, {.precision = precision}, {});
                  });
  }
  CompareResult result{.job = "diff",
                       .verdict = run.comparison.verdict,
                       .samples = set.samples.size(),
                       .seeded_inputs = set.samples.seeded,
                       .comparisons = {run.comparison},
                       .notes = set.samples.notes,
                       .provenance = this_machine()};
  result.provenance.files = set.files;
  note_criteria(result.provenance, options.criteria);
  return result;
}

}  // namespace twinrun
