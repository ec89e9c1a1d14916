// compare and locate.
#include "core/text.h"
#include "jobs/causes/explain.h"
#include "jobs/causes/other_shapes.h"
#include "jobs/locate/culprits.h"
#include "jobs/locate/layers.h"
#include "jobs/provenance.h"

namespace twinrun {
namespace {

CompareResult summarize(const std::string& job, Contest& contest, const CompareOptions& options) {
  CompareResult result{.job = job,
                       .samples = contest.samples.size(),
                       .seeded_inputs = contest.samples.seeded,
                       .notes = contest.samples.notes,
                       .provenance = this_machine()};
  for (Entry& entry : contest.entries) result.comparisons.push_back(std::move(entry.comparison));
  result.verdict = overall_verdict(result.comparisons);
  Provenance& provenance = result.provenance;
  provenance.seed = options.settings.seed;
  provenance.files = contest.files;
  provenance.settings = {{"reference", options.reference}, {"tests", join(options.tests, " | ")}};
  note_criteria(provenance, options.criteria);
  return result;
}

Contest investigate(const CompareOptions& options) {
  Contest contest = hold_contest(options);
  for (Entry& entry : contest.entries) {
    explain(entry, contest.samples, options);
    if (options.vary_shapes) check_other_shapes(entry, contest.samples, options.settings);
  }
  // What follows loads models of its own, and these would only hold memory meanwhile.
  for (Entry& entry : contest.entries) {
    for (const Trial& trial : entry.trials) {
      trial.reference->close();
      trial.test->close();
      if (options.layers) trial.perturber->close();
    }
  }
  for (Entry& entry : contest.entries) {
    if (options.layers) compare_layers(entry, contest.samples, options.settings);
  }
  return contest;
}

}  // namespace

CompareResult compare(const CompareOptions& options) {
  Contest contest = investigate(options);
  return summarize("compare", contest, options);
}

CompareResult locate(const LocateOptions& options) {
  const auto repro = options.repro.empty() ? nullptr : std::make_unique<ReproWriter>(options.repro);
  Contest contest = investigate(options.compare);
  for (Entry& entry : contest.entries) find_culprits(entry, repro.get(), options.compare.settings);
  if (repro) repro->publish();
  return summarize("locate", contest, options.compare);
}

}  // namespace twinrun
