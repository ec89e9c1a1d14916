// compare and locate.
#include "comparison/other_shapes.h"
#include "core/text.h"
#include "data/provenance.h"
#include "diagnosis/causes/explain.h"
#include "diagnosis/locate/culprits.h"
#include "diagnosis/locate/layers.h"

namespace twinrun {
namespace {

CompareResult summarize(const std::string& job, ComparisonSet& set, const CompareOptions& options) {
  CompareResult result{.job = job,
                       .samples = set.samples.size(),
                       .seeded_inputs = set.samples.seeded,
                       .notes = set.samples.notes,
                       .provenance = this_machine()};
  for (ComparisonRun& run : set.runs) result.comparisons.push_back(std::move(run.comparison));
  result.verdict = overall_verdict(result.comparisons);
  Provenance& provenance = result.provenance;
  provenance.seed = options.settings.seed;
  provenance.files = set.files;
  provenance.settings = {{"reference", options.reference}, {"tests", join(options.tests, " | ")}};
  note_criteria(provenance, options.criteria);
  return result;
}

ComparisonSet investigate(const CompareOptions& options) {
  ComparisonSet set = run_comparisons(options);
  for (ComparisonRun& run : set.runs) {
    if (options.vary_shapes) {
      check_other_shapes(run, set.samples, options.settings);
    } else if (set.samples.seeded && options.inputs.shapes.empty()) {
      check_larger_batch(run, set.samples, options.settings);
    }
    explain(run, set.samples, options);
  }
  // --layers and locate load models of their own, so these are closed to free their memory.
  for (ComparisonRun& run : set.runs) {
    for (const CheckRun& check_run : run.check_runs) {
      check_run.reference->close();
      check_run.test->close();
      if (options.layers) check_run.perturber->close();
    }
  }
  for (ComparisonRun& run : set.runs) {
    if (options.layers) compare_layers(run, set.samples, options.settings);
  }
  return set;
}

}  // namespace

CompareResult compare(const CompareOptions& options) {
  ComparisonSet set = investigate(options);
  return summarize("compare", set, options);
}

CompareResult locate(const LocateOptions& options) {
  const auto repro = options.repro.empty() ? nullptr : std::make_unique<ReproWriter>(options.repro);
  ComparisonSet set = investigate(options.compare);
  for (ComparisonRun& run : set.runs) find_culprits(run, repro.get(), options.compare.settings);
  if (repro) repro->publish();
  return summarize("locate", set, options.compare);
}

}  // namespace twinrun
