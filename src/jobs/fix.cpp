#include "twinrun/fix.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "core/url.h"
#include "graph/facts.h"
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
    fail_input("--quick waives the checks without which no repair below fp32 is proved. Run fix without it");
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

FixResult result_before(const repair::Examination& found, const CompareOptions& asked) {
  FixResult result{.verdict = found.verdict(),
                   .remaining = remaining_faults(found),
                   .before = summarize("locate", found.set, asked)};
  result.provenance = result.before.provenance;
  return result;
}

// A model that is left alone must pass what a repaired one would. Returns the examination in which it does not.
std::unique_ptr<repair::Examination> mismatch_on_new_samples(FixResult& result, repair::RepairSearch& search,
                                                             const FixOptions& options) {
  auto further = search.examine_unchanged();
  if (further && further->verdict() == Verdict::mismatch && !further->has_error()) {
    const Provenance provenance = result.provenance;
    result = result_before(*further, options.locate.compare);
    result.provenance = result.before.provenance = provenance;
    result.notes.emplace_back("The model matches on the given samples, and not on those that a proof adds.");
    return further;
  }
  if (further && further->verdict() == Verdict::match) {
    result.new_samples = search.proof_samples().samples.size();
    result.other_sizes = search.proof_samples().other_sizes;
  } else if (further) {
    result.notes.emplace_back(
        "It matches on the given samples only: others gave no verdict. twinrun compare --vary-shapes may say why.");
  }
  return nullptr;
}

void add_unproved_inputs(FixResult& result, const repair::RepairSearch& search) {
  const repair::NewSamples& proof = search.proof_samples();
  if (result.verdict == Verdict::match && !proof.unvaried.empty())
    result.notes.push_back(fmt::format("The proof has only the given value of {}. Give samples that differ there.",
                                       quoted_list(proof.unvaried)));
  if (result.verdict != Verdict::mismatch) return;
  const graph::Model& model = search.examination().set.runs.front().check_runs.front().test->side().onnx();
  for (const std::string& input : graph::unread_inputs(model)) {
    if (std::ranges::count(proof.heeded, input) > 0)
      result.notes.push_back(fmt::format(
          "The reference's outputs depend on '{}', and the test model never reads it. An export freezes an input that "
          "the code takes as a Python number. Keep it a tensor, and export again.",
          input));
  }
}

void search_for_repairs(FixResult& result, repair::RepairSearch& search, const FixOptions& options) {
  const bool is_proved = search.run();
  const repair::Examination& last = search.examination();
  result.verdict = !is_proved && last.verdict() == Verdict::match ? Verdict::inconclusive : last.verdict();
  result.output = is_proved ? options.output.string() : "";
  result.repairs = search.repairs();
  result.remaining = remaining_faults(last);
  result.new_samples = search.proof_samples().samples.size();
  result.other_sizes = search.proof_samples().other_sizes;
  std::ranges::copy(search.notes(), std::back_inserter(result.notes));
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
  FixResult result = result_before(*found, asked);
  if ((result.verdict != Verdict::mismatch && result.verdict != Verdict::match) ||
      found->set.runs.front().comparison.sequence)
    return result;
  if (found->has_error()) {
    result.notes.emplace_back("No repair was tried, since a back end gave no answer and could not have proved it.");
    return result;
  }
  repair::RepairSearch search(*found, asked, options.output);
  const auto further = result.verdict == Verdict::match ? mismatch_on_new_samples(result, search, options) : nullptr;
  if (further) search.start_from(*further);
  if (result.verdict == Verdict::mismatch) search_for_repairs(result, search, options);
  add_unproved_inputs(result, search);
  if (result.output.empty() && fs::exists(options.output))
    result.notes.push_back(fmt::format("{} was there before, and is not from this run.", options.output.string()));
  const ComparisonSet& faulty = (further ? further : found)->set;
  for (size_t side = 0; side < faulty.runs.size() && result.before.verdict == Verdict::mismatch; ++side) {
    const ComparisonRun& run = faulty.runs[side];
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
