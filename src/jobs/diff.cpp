// diff: judges recordings and saved tensors as compare judges live runs.
#include <algorithm>

#include <fmt/format.h>

#include "comparison/adaptation.h"
#include "comparison/saved_run.h"
#include "core/arrays.h"
#include "core/progress.h"
#include "data/provenance.h"
#include "diagnosis/causes/explain.h"
#include "diagnosis/locate/dumps.h"
#include "runtime/built_ins.h"

namespace twinrun {

namespace {

CompareResult diff_dumps(const DiffOptions& options) {
  CompareResult result{
      .job = "diff", .samples = 1, .comparisons = {compare_dumps(options)}, .provenance = this_machine()};
  result.verdict = result.comparisons.front().verdict;
  result.provenance.files = hash_files({options.reference, options.test});
  note_criteria(result.provenance, options.criteria);
  return result;
}

}  // namespace

CompareResult diff(const DiffOptions& options) {
  if (options.layers) return diff_dumps(options);
  SavedRun reference = open_saved_run(options.reference, {.outputs = true, .ports = raw_ports(options, options.test)});
  const SavedRun test = open_saved_run(
      options.test, {.outputs = true, .last_runner = true, .ports = raw_ports(options, options.reference)});
  if (auto& recording = reference.recording;
      recording && recording->full_precision && reference.rerun && !recording->precision_asked) {
    reference.outputs = *reference.rerun;
    recording->backend = *recording->full_precision;
  }
  CompareResult result{.job = "diff",
                       .samples = reference.outputs.size(),
                       .seeded_inputs = reference.recording && reference.recording->seeded_inputs,
                       .notes = reference.outputs.notes,
                       .provenance = this_machine()};
  std::ranges::copy(test.outputs.notes, std::back_inserter(result.notes));
  const std::vector<size_t> order = pair_samples(reference, test, result.notes);
  const Precisions precisions = precisions_of(reference, test);

  std::vector<std::pair<CheckAccumulator, const Samples*>> checks = {
      {CheckAccumulator(CheckKind::as_configured, precisions.rule(options.criteria, precisions.test_lowered)),
       &test.outputs}};
  if (test.rerun)
    checks.emplace_back(CheckAccumulator(CheckKind::full_precision, precisions.rerun_rule(options.criteria)),
                        &*test.rerun);
  const auto inputs_of = [](const SavedRun& saved) {
    return saved.recording ? recorded_samples(saved.path, *saved.recording, Recorded::inputs) : Samples{};
  };
  const Samples inputs = inputs_of(reference);
  const Samples test_inputs = inputs_of(test);
  const Capabilities capabilities = capabilities_by_name(test.report().backend);
  std::optional<PortSources> layouts;
  for (size_t i = 0; i < order.size(); ++i) {
    report_progress(options.settings.progress, "Comparing", i, order.size());
    const Sample sample = reference.recording ? inputs.at(i) : Sample{.name = reference.outputs.sources[i].name};
    if (reference.recording && test.recording)
      require_same_inputs(sample, test_inputs.at(order[i]).tensors, reference.path);
    const Tensors expected = with_default_names(reference.outputs.at(i).tensors);
    for (auto& [accumulator, outputs] : checks) {
      Tensors got = with_default_names(outputs->at(order[i]).tensors);
      if (capabilities.may_reorder_ports && !precisions.same_model && !layouts) {
        layouts = fit_outputs(expected, got, options.criteria, {.may_move = true, .may_reorder = true});
        std::ranges::move(notes_on_outputs(got, *layouts), std::back_inserter(result.notes));
      }
      if (layouts && layouts->size() == got.size()) got = gathered(got, *layouts);
      Noise noise = precisions.only_test_is_quantized()
                        ? stored_noise(test, order[i], accumulator.rule(),
                                       pair_outputs(names_of(expected), names_of(got), options.criteria).pairs)
                        : stored_noise(reference, i, accumulator.rule(), {});
      if (test.outputs.digits) noise = with_printing_error(noise, expected, *test.outputs.digits);
      accumulator.add(i, sample, expected, got, noise);
    }
  }

  Comparison comparison{.reference = reference.report(), .test = test.report()};
  const Scope scope = reference.recording && test.recording ? scope_of(comparison, precisions.same_model, capabilities)
                                                            : Scope::tensors;
  for (const auto& [accumulator, outputs] : checks) add_check(comparison, accumulator);
  if (checks.front().first.uses_stated_bound()) {
    comparison.notes.push_back(
        fmt::format("No {} noise is stored with the reference, so a stated bound is used. `twinrun run` measures it.",
                    to_string(comparison.checks.front().precision)));
  }
  conclude(comparison, scope, precisions, capabilities, options.criteria, order.size());
  if (comparison.verdict == Verdict::match) comparison.resolution = checks.back().first.resolution();
  const CheckAccumulator& most_precise_failure =
      (checks.back().first.failed_samples().empty() ? checks.front() : checks.back()).first;
  explain_saved(comparison, most_precise_failure, [&](const FailedSample& each, Precision precision) {
    return stored_noise(reference, each.index, {.precision = precision}, {});
  });
  result.comparisons = {comparison};
  result.verdict = comparison.verdict;
  for (const SavedRun* saved : {&std::as_const(reference), &test}) {
    std::ranges::copy(saved->recording ? saved->recording->provenance.files : hash_files({saved->path}),
                      std::back_inserter(result.provenance.files));
  }
  note_criteria(result.provenance, options.criteria);
  return result;
}

}  // namespace twinrun
