// compare and locate.
#include "jobs/compare.h"

#include "checks/conclude.h"
#include "checks/engine.h"
#include "core/text.h"
#include "core/url.h"
#include "data/provenance.h"
#include "diagnosis/investigation.h"

namespace twinrun {
namespace {

ComparisonSet compare_and_investigate(const CompareOptions& options, const Depth& depth, Purpose purpose) {
  const auto start = std::chrono::steady_clock::now();
  ComparisonSet set = compare_sides(options, purpose);
  investigate(set, options, depth);
  check_machines_held(set, start);
  return set;
}

}  // namespace

CompareResult summarize(const std::string& job, const ComparisonSet& set, const CompareOptions& options) {
  CompareResult result{.job = job,
                       .samples = set.samples.size(),
                       .seeded_inputs = set.samples.seeded,
                       .notes = set.samples.notes,
                       .provenance = this_machine()};
  for (const ComparisonRun& run : set.runs) result.comparisons.push_back(run.comparison);
  result.verdict = overall_verdict(result.comparisons);
  Provenance& provenance = result.provenance;
  provenance.seed = options.settings.seed;
  provenance.files = set.files;
  provenance.settings = {{"reference", options.reference}, {"tests", without_secrets(join(options.tests, " | "))}};
  note_criteria(provenance, options.criteria);
  return result;
}

CompareResult compare(const CompareOptions& options, Purpose purpose) {
  return summarize("compare", compare_and_investigate(options, {}, purpose), options);
}

CompareResult compare(const CompareOptions& options) { return compare(options, {.covers_files = true}); }

CompareResult locate(const LocateOptions& options) { return locate(options, {.covers_files = true}); }

CompareResult locate(const LocateOptions& options, Purpose purpose) {
  const auto repro = options.repro.empty() ? nullptr : std::make_unique<ReproWriter>(options.repro);
  ComparisonSet set = compare_and_investigate(options.compare, {.locates = true, .repro = repro.get()}, purpose);
  if (repro) repro->publish();
  return summarize("locate", set, options.compare);
}

}  // namespace twinrun
