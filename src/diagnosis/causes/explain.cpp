#include "diagnosis/causes/explain.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "checks/conclude.h"
#include "core/progress.h"
#include "diagnosis/causes/patterns.h"
#include "diagnosis/causes/pictures.h"
#include "diagnosis/causes/reruns.h"
#include "graph/classical.h"
#include "graph/facts.h"

namespace twinrun {
namespace {

std::optional<ProvedCause> cured_by_full_precision(const Comparison& comparison) {
  const auto has_verdict = [&](CheckKind kind, Verdict verdict) {
    const Check* check = result_of(comparison, kind);
    return check != nullptr && check->verdict == verdict;
  };
  if (!has_verdict(CheckKind::as_configured, Verdict::mismatch) ||
      !has_verdict(CheckKind::full_precision, Verdict::match))
    return std::nullopt;
  return ProvedCause{
      CauseKind::reduced_precision,
      fmt::format("{} computes in {}, and forcing fp32 cures the mismatch", comparison.test.name,
                  to_string(comparison.test.precision.value_or(Precision::fp32))),
      fmt::format("Use {}:precision=fp32, or keep the sensitive layers in fp32.", comparison.test.backend)};
}

// Tries explanations until every failed output has one.
class CauseSearch {
 public:
  CauseSearch(Comparison& comparison, const std::vector<FailedSample>& failures)
      : comparison_(comparison), open_(failed_outputs(failures)) {}

  // The failed outputs that have no cause yet.
  const std::vector<std::string>& open_outputs() const { return open_; }

  void attempt(const std::function<std::vector<ProvedCause>()>& search) {
    if (open_.empty()) return;
    try {
      // One search may give several causes that explain an output together.
      const std::vector<std::string> before = open_;
      for (const ProvedCause& cause : search()) {
        const auto is_covered = [&](const std::string& name) {
          return cause.outputs.empty() || std::ranges::count(cause.outputs, name) > 0;
        };
        std::erase_if(open_, is_covered);
        if (std::ranges::any_of(before, is_covered)) found_.push_back(cause);
      }
    } catch (const Error& error) {
      // The verdict is already known, so a run that fails while looking for the cause only leaves a note.
      comparison_.notes.push_back(fmt::format("One check for a cause could not be made: {}", error.what()));
    }
  }

  void attempt_one(const std::function<std::optional<ProvedCause>()>& search) {
    attempt([&] {
      const auto cause = search();
      return cause ? std::vector{*cause} : std::vector<ProvedCause>{};
    });
  }

  // Returns the causes, best first. A setting that cures the mismatch is added even if every output has another cause,
  // because the user can act on it at once.
  std::vector<ProvedCause> finish(const std::optional<ProvedCause>& optimizer = std::nullopt) {
    for (const auto& cause : {cured_by_full_precision(comparison_), optimizer}) {
      if (cause && std::ranges::count(found_, cause->kind, &ProvedCause::kind) == 0) found_.push_back(*cause);
    }
    return found_;
  }

 private:
  Comparison& comparison_;
  std::vector<std::string> open_;
  std::vector<ProvedCause> found_;
};

void add_box_causes(Comparison& comparison) {
  // The last check is the most precise.
  for (const Check& check : std::views::reverse(comparison.checks)) {
    if (!check.boxes || check.boxes->verdict != Verdict::mismatch) continue;
    std::ranges::copy(check.boxes->causes, std::back_inserter(comparison.causes));
    return;
  }
}

// Token ids come with a cache, whose tensors have four axes too.
bool has_picture_input(const Tensors& inputs) {
  const auto is_ids = [](const NamedTensor& input) {
    return !is_float(input.tensor.dtype()) && input.tensor.shape().size() == 2;
  };
  return std::ranges::none_of(inputs, is_ids) &&
         std::ranges::any_of(inputs, [](const NamedTensor& input) { return input.tensor.shape().size() >= 4; });
}

// Whether the last two axes of this output of the reference are rows and columns, as opposed to tokens or features.
bool is_picture(const CheckRun& check_run, const std::string& output) {
  if (const auto& model = check_run.reference->side().graph) return graph::is_feature_map(*model, output);
  const std::vector<Pair>& pairs = check_run.accumulator.pairing().pairs;
  if (const auto& model = check_run.test->side().graph)
    return graph::is_feature_map(*model, std::ranges::find(pairs, output, &Pair::reference)->test);
  return has_picture_input(check_run.accumulator.failed_samples().front().sample.tensors);
}

// A tree's answer is the same over whole ranges of its inputs, so a scale that cures a wrong threshold proves nothing.
bool has_trees(const CheckRun& check_run) {
  const auto& model = check_run.test->side().graph;
  return model && std::ranges::any_of(model->nodes(), graph::is_tree_ensemble);
}

std::vector<ProvedCause> find_causes(Comparison& comparison, CheckRun& check_run, const Samples& samples,
                                     const CompareOptions& options) {
  report_progress(options.settings.progress, "Looking for the cause");
  const std::vector<FailedSample>& failures = check_run.accumulator.failed_samples();
  const MatchRule& rule = check_run.accumulator.rule();
  comparison.patterns =
      find_patterns(failures, rule, [&](const std::string& output) { return is_picture(check_run, output); });
  std::ranges::copy(differing_labels(check_run), std::back_inserter(comparison.notes));

  CauseSearch cause_search(comparison, failures);
  std::optional<ProvedCause> optimizer;
  cause_search.attempt_one([&] { return train_mode_cause(check_run, options.settings); });
  cause_search.attempt_one([&] { return strides_cause(check_run, options.settings); });
  cause_search.attempt_one([&] { return stability_cause(check_run, samples); });
  cause_search.attempt_one([&] { return hidden_state_cause(check_run); });
  cause_search.attempt_one([&] {
    optimizer = optimizer_cause(check_run);
    return std::nullopt;
  });
  cause_search.attempt_one([&] { return padding_cause(check_run); });
  cause_search.attempt_one([&] { return tree_threshold_cause(check_run); });
  if (!optimizer)
    cause_search.attempt_one([&] { return frozen_shape_cause(check_run, comparison.notes, options.settings); });
  cause_search.attempt([&] { return output_causes(failures, rule); });
  for (const std::string& output : std::vector(cause_search.open_outputs())) {
    cause_search.attempt_one([&] { return tied_indices_cause(check_run, output, options.settings); });
  }
  cause_search.attempt_one([&] { return overflow_cause(check_run); });
  cause_search.attempt_one([&] {
    return narrow_grid_cause(failures, rule, [&](const FailedSample& each, Precision precision) {
      Noise noise(precision, *check_run.perturber, each.sample.tensors);
      noise.set_reference(each.reference);
      return noise;
    });
  });
  // If a setting of the runtime cures the mismatch, the inputs cannot be what is wrong.
  if (!optimizer && !cured_by_full_precision(comparison) && !has_trees(check_run))
    cause_search.attempt_one([&] { return input_cause(check_run, options.inputs.pictures); });
  cause_search.attempt([&] { return shape_causes(failures, rule); });
  return cause_search.finish(optimizer);
}

// Bare tensors may be what two programs feed their networks. Only causes that every failed sample shows are kept.
std::vector<ProvedCause> input_picture_causes(Comparison& comparison, const CheckAccumulator& accumulator,
                                              const std::string& output) {
  std::optional<std::vector<ProvedCause>> shared;
  for (const Observation& each : observe(accumulator.failed_samples(), output, accumulator.rule())) {
    const PictureDifference found = picture_difference(each.reference, each.test);
    if (!found.hint.empty() && !shared) comparison.notes.push_back(found.hint);
    shared = shared.value_or(found.causes);
    std::erase_if(*shared, [&](const ProvedCause& cause) {
      return std::ranges::count(found.causes, cause.kind, &ProvedCause::kind) == 0;
    });
  }
  for (ProvedCause& cause : shared.value()) cause.outputs = {output};
  return *shared;
}

}  // namespace

void explain(ComparisonRun& run, const Samples& samples, const CompareOptions& options) {
  if (!run.has_wrong_network()) return;
  add_box_causes(run.comparison);
  // No sample has failed if only the boxes differ, or if the error is ruinous although rounding explains it.
  CheckRun* failed = run.most_isolating_failure();
  const std::vector<ProvedCause> causes = failed != nullptr ? find_causes(run.comparison, *failed, samples, options)
                                                            : CauseSearch(run.comparison, {}).finish();
  // Turning the optimiser off also avoids the integer kernels that saturate, but the optimiser is not at fault then.
  const bool saturates = std::ranges::count(run.nodes.causes, CauseKind::int8_saturation, &ProvedCause::kind) > 0;
  for (const ProvedCause& cause : causes) {
    const bool is_known = cause.kind == CauseKind::frozen_shape && std::ranges::count(run.cause_kinds, cause.kind) > 0;
    if (!is_known && (!saturates || cause.kind != CauseKind::optimizer)) run.add_cause(cause);
  }
  for (const ProvedCause& cause : run.nodes.causes) {
    // `lossy` says that nothing else is wrong.
    const bool is_new =
        cause.kind == CauseKind::lossy ? causes.empty() : std::ranges::count(run.cause_kinds, cause.kind) == 0;
    if (is_new) run.add_cause(cause);
  }
}

void explain_step(ComparisonRun& run, const Samples& samples, const CompareOptions& options) {
  CheckRun& failed = *run.most_isolating_failure();
  const std::vector<FailedSample>& failures = failed.accumulator.failed_samples();
  CauseSearch cause_search(run.comparison, failures);
  cause_search.attempt_one([&] { return train_mode_cause(failed, options.settings); });
  cause_search.attempt_one([&] { return stability_cause(failed, samples); });
  cause_search.attempt_one([&] { return optimizer_cause(failed); });
  cause_search.attempt_one([&] { return overflow_cause(failed); });
  for (const ProvedCause& cause : cause_search.finish()) run.add_cause(cause);
}

void explain_saved(Comparison& comparison, const CheckAccumulator& accumulator, const NoiseAt& noise_at) {
  if (comparison.verdict != Verdict::mismatch) return;
  add_box_causes(comparison);
  comparison.patterns = find_patterns(accumulator.failed_samples(), accumulator.rule(), [&](const std::string&) {
    const Tensors& inputs = accumulator.failed_samples().front().sample.tensors;
    return inputs.empty() || has_picture_input(inputs);
  });
  CauseSearch cause_search(comparison, accumulator.failed_samples());
  cause_search.attempt([&] { return output_causes(accumulator.failed_samples(), accumulator.rule()); });
  cause_search.attempt_one(
      [&] { return narrow_grid_cause(accumulator.failed_samples(), accumulator.rule(), noise_at); });
  for (const std::string& output : std::vector(cause_search.open_outputs())) {
    if (accumulator.failed_samples().front().sample.tensors.empty())
      cause_search.attempt([&] { return input_picture_causes(comparison, accumulator, output); });
  }
  cause_search.attempt([&] { return shape_causes(accumulator.failed_samples(), accumulator.rule()); });
  std::ranges::transform(cause_search.finish(), std::back_inserter(comparison.causes), to_result);
}

}  // namespace twinrun
