#include "twinrun/fix.h"

#include <algorithm>

#include "core/fail.h"
#include "core/url.h"
#include "jobs/compare.h"
#include "model/format.h"
#include "repair/cost.h"
#include "repair/search.h"

namespace twinrun {
namespace {

void check_fix_options(const FixOptions& options) {
  const CompareOptions& asked = options.locate.compare;
  if (options.output.empty()) fail_input("fix needs a file for the repaired model. Give -o FIXED.onnx");
  if (extension_of(options.output) != ".onnx")
    fail_input("the repaired model is an ONNX file, and {} does not end in .onnx", options.output.string());
  if (asked.quick)
    fail_input(
        "--quick leaves out the check of nodes, without which no repair below fp32 is proved. Run fix without it");
  check_writable(options.output);
  const Sides sides = open_sides(asked);
  for (const PendingSide& each : sides) {
    if (!each.side || &each == &sides.front()) continue;
    if (!each.side->graph)
      fail_input(
          "only an ONNX model can be repaired, and the test model, {}, is not one. Repair the ONNX model that it was "
          "made from and convert that again, or run twinrun locate",
          each.side->model.string());
    if (each.side->spec.option("model"))
      fail_input("fix writes one model for all back ends, and {} names its own. Give the test model after the original",
                 each.label);
  }
  for (const fs::path& input : files_of(sides)) {
    for (const fs::path& written : {options.output, fs::path(options.output.string() + ".data")}) {
      if (resolved(written) == resolved(input))
        fail_input("{} is one of the input files, which fix never changes. Name another with -o", written.string());
    }
  }
}

// The culprits say most. Causes stand in for them where there are none.
std::vector<RemainingFault> remaining_faults(const repair::Examination& examination) {
  std::vector<RemainingFault> remaining;
  for (size_t side = 0; side < examination.set.runs.size(); ++side) {
    const Comparison& comparison = examination.set.runs[side].comparison;
    bool is_explained = comparison.verdict != Verdict::mismatch;
    for (const repair::Fault& fault : examination.faults) {
      if (fault.side != side || (fault.nodes.empty() && !fault.source && !comparison.culprits.empty())) continue;
      is_explained = true;
      if (std::ranges::count(remaining, fault.detail, &RemainingFault::detail) == 0)
        remaining.push_back({fault.nodes, fault.detail, fault.source});
    }
    if (is_explained) continue;
    remaining.push_back(
        {.detail = comparison.sequence
                       ? "A model is repaired in one pass, not over steps. Give --inputs for a pass that fails."
                       : fmt::format("On {}, no cause or culprit of the mismatch was found.", comparison.test.name)});
  }
  return remaining;
}

void search_for_repairs(FixResult& result, const repair::Examination& found, const FixOptions& options) {
  repair::RepairSearch search(found, options.locate.compare, options.output);
  const bool is_proved = search.run();
  const repair::Examination& last = search.examination();
  result.verdict = !is_proved && last.verdict() == Verdict::match ? Verdict::inconclusive : last.verdict();
  result.output = is_proved ? options.output.string() : "";
  result.repairs = search.repairs();
  result.remaining = remaining_faults(last);
  result.new_samples = search.proof_samples().samples.size();
  result.other_sizes = search.proof_samples().other_sizes;
  result.notes = search.notes();
  if (result.repairs.empty()) return;
  result.after = summarize("locate", last.set, options.locate.compare);
  for (Comparison& comparison : result.after->comparisons) comparison.test.model = options.output;
}

}  // namespace

FixResult fix(const FixOptions& options) {
  check_fix_options(options);
  const CompareOptions& asked = options.locate.compare;
  const auto repro = options.locate.repro.empty() ? nullptr : std::make_unique<ReproWriter>(options.locate.repro);
  const auto found = repair::examine(asked, repro.get());
  if (repro) repro->publish();
  FixResult result{.verdict = found->verdict(),
                   .remaining = remaining_faults(*found),
                   .before = summarize("locate", found->set, asked)};
  result.provenance = result.before.provenance;
  if (result.verdict != Verdict::mismatch || found->set.runs.front().comparison.sequence) return result;
  if (found->has_error()) {
    result.notes.emplace_back("No repair was tried, since a back end gave no answer and could not have proved it.");
    return result;
  }
  search_for_repairs(result, *found, options);
  for (size_t side = 0; side < found->set.runs.size(); ++side) {
    const ComparisonRun& run = found->set.runs[side];
    const bool is_named = side < asked.tests.size() && !asked.tests[side].empty();
    const std::string spec =
        is_named ? asked.tests[side] : default_backend(run.check_runs.front().test->side().model, false);
    for (const std::string& setting : repair::curing_specs(run, spec))
      result.settings.push_back(without_secrets(setting));
    if (options.bench && !result.output.empty())
      repair::add_speeds(result, run, spec, found->set.samples.at(0), asked.settings);
  }
  return result;
}

}  // namespace twinrun
