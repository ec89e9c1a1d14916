#include "passes/saved_pass.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/progress.h"
#include "passes/adaptation.h"
#include "runtime/built_ins.h"

namespace twinrun {

SavedPass::SavedPass(const DiffOptions& options) : progress_(options.settings.progress) {
  if (options.layers) {
    reference_ = open_dump(options.reference, options.dtype.value_or(DType::float32), nullptr);
    test_ = open_dump(options.test, options.dtype.value_or(DType::float32), &reference_);
  } else {
    reference_ = open_saved_run(options.reference, {.outputs = true, .ports = raw_ports(options, options.test)});
    test_ = open_saved_run(options.test,
                           {.outputs = true, .last_runner = true, .ports = raw_ports(options, options.reference)});
  }
  std::optional<Recording>& recording = reference_.recording;
  if (recording && recording->full_precision && reference_.rerun && !recording->precision_asked) {
    reference_.outputs = *reference_.rerun;
    recording->backend = *recording->full_precision;
  }
  if (recording) samples_.sources = recorded_samples(reference_.path, *recording, Recorded::inputs).sources;
  for (const Samples::Source& source : recording ? std::span<const Samples::Source>() : reference_.outputs.sources)
    samples_.sources.push_back({source.name, [] { return Tensors(); }});
  samples_.seeded = recording && recording->seeded_inputs;
  samples_.notes = reference_.outputs.notes;
  std::ranges::copy(test_.outputs.notes, std::back_inserter(samples_.notes));
  order_ = pair_samples(reference_, test_, samples_.notes);
  precisions_ = precisions_of(reference_, test_);
}

void SavedPass::run(const std::vector<CheckRun*>& check_runs, const PassWatcher& /*watcher*/) {
  const Samples test_inputs =
      test_.recording ? recorded_samples(test_.path, *test_.recording, Recorded::inputs) : Samples();
  for (size_t index = 0; index < order_.size(); ++index) {
    report_progress(progress_, "Comparing", index, order_.size());
    const Sample sample = samples_.at(index);
    if (reference_.recording && test_.recording)
      require_same_inputs(sample, test_inputs.at(order_[index]).tensors, reference_.path);
    const Tensors expected = with_default_names(reference_.outputs.at(index).tensors);
    for (CheckRun* check_run : check_runs) add_sample(*check_run, index, sample, expected);
  }
}

void SavedPass::add_sample(CheckRun& check_run, size_t index, const Sample& sample, const Tensors& expected) {
  const MatchRule& rule = check_run.rule();
  const Samples& outputs = check_run.reads_rerun && test_.rerun ? *test_.rerun : test_.outputs;
  Tensors got = with_default_names(outputs.at(order_[index]).tensors);
  if (capabilities_by_name(test_.report().backend).may_reorder_ports && !precisions_.same_model && !layouts_) {
    layouts_ = fit_outputs(expected, got, rule.criteria, {.may_move = true, .may_reorder = true});
    std::ranges::move(notes_on_outputs(got, *layouts_), std::back_inserter(samples_.notes));
  }
  if (layouts_ && layouts_->size() == got.size()) got = gathered(got, *layouts_);
  Noise noise = check_run.perturbs_test
                    ? stored_noise(test_, order_[index], rule,
                                   pair_outputs(names_of(expected), names_of(got), rule.criteria).pairs)
                    : stored_noise(reference_, index, rule, {});
  if (test_.outputs.digits) noise = with_printing_error(noise, expected, *test_.outputs.digits);
  if (check_run.yardstick && reference_.recording)
    noise.store_plain_error(
        read_recorded_yardsticks(reference_.path, index)[to_string(check_run.yardstick->conversion())]);
  check_run.add(index, sample, expected, got, noise);
  check_run.obstacle = fmt::format("no {} {} is stored with the reference. `twinrun run --precision {}` measures it",
                                   to_string(rule.shown_precision()), check_run.yardstick ? "yardstick" : "noise",
                                   to_string(rule.shown_precision()));
}

void SavedPass::describe(const CheckRun& /*check_run*/, Comparison& comparison) {
  if (!test_.dump.empty())
    comparison.notes.emplace_back(
        "The last tensor of each dump is taken as its output. Saved tensors are held against a stated bound.");
}

}  // namespace twinrun
