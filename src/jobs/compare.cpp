// compare and locate.
#include "core/text.h"
#include "jobs/engine/contest.h"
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

}  // namespace

CompareResult compare(const CompareOptions& options) {
  Contest contest = hold_contest(options);
  return summarize("compare", contest, options);
}

CompareResult locate(const LocateOptions& options) { return compare(options.compare); }

}  // namespace twinrun
