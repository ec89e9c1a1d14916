#include "diagnosis/investigation.h"

#include <algorithm>

#include <fmt/format.h>

#include "checks/engine.h"
#include "checks/weights.h"
#include "core/fail.h"
#include "diagnosis/causes/explain.h"
#include "diagnosis/locate/culprits.h"
#include "diagnosis/locate/faulty_pass.h"
#include "diagnosis/locate/layers.h"
#include "execution/flattened.h"

namespace twinrun {
namespace {

// --layers and locate load models of their own, so these are closed to free their memory.
void close_models(ComparisonRun& run, const CompareOptions& options) {
  for (const CheckRun& check_run : run.check_runs) {
    check_run.reference->close();
    check_run.test->close();
    // Only the search within one model goes on with the same perturber.
    if (options.layers || !run.precisions.same_model) check_run.perturber->close();
  }
}

void investigate_samples(ComparisonSet& set, const CompareOptions& options, const Depth& depth) {
  for (ComparisonRun& run : set.runs) explain(run, set.samples, options);
  for (ComparisonRun& run : set.runs) close_models(run, options);
  for (ComparisonRun& run : set.runs) {
    if (options.layers) compare_layers(run, set.samples, options.settings);
  }
  for (ComparisonRun& run : set.runs) {
    name_faulty_pass(run, depth.locates ? find_culprits(run, depth.repro, options.settings) : std::vector<Finding>{});
  }
}

// Looks inside a comparison over steps, by comparing single passes of it as if they were models without state.
class SequenceInvestigation {
 public:
  SequenceInvestigation(ComparisonRun& run, Pass& pass, const CompareOptions& options, const Depth& depth)
      : run_(run),
        comparison_(run.comparison),
        pass_(pass),
        options_{.criteria = {.precision = options.criteria.precision, .tolerance = options.criteria.tolerance},
                 .layers = options.layers,
                 .settings = options.settings,
                 .quick = true},
        depth_(depth) {}

  void run() {
    if (comparison_.error) return;
    // Saturation depends on the range of a whole input, which is another in a step, in one pass and in a batch.
    if (std::ranges::count(run_.nodes.causes, CauseKind::int8_saturation, &ProvedCause::kind) > 0)
      comparison_.causes.clear();
    explain(run_, {}, options_);
    const CheckRun* wrong = run_.first_wrong_steps();
    const bool is_explained = !comparison_.causes.empty() && !depth_.locates;
    if (wrong != nullptr && wrong->steps.wrong_passes && layer_faults(run_).empty() &&
        (!is_explained || options_.layers))
      for_each_pass(wrong->steps.wrong_passes, [&](const SinglePass& each) { search(each); });
    if (options_.layers && comparison_.layers.empty())
      for_each_pass([&] { return pass_.single_passes(run_.most_precise_run()); },
                    [&](const SinglePass& each) { add_layers_of(each); });
    if (!depth_.locates || comparison_.location) return;
    if (!run_.has_wrong_network() || !layer_faults(run_).empty()) {
      find_culprits(run_, depth_.repro, options_.settings);
    } else {
      comparison_.location = {"inconclusive", "Inconclusive: " + why_not_located(wrong != nullptr)};
    }
  }

 private:
  std::string why_not_located(bool has_wrong_step) const {
    if (!failure_.empty()) return "the step could not be run by itself: " + failure_;
    if (!has_wrong_step) return "no step differs from the reference's by more than rounding explains, so no node does.";
    if (right_passes_ == 0)
      return "a step can be looked into only in an ONNX model or an IR whose state is among its inputs.";
    return "each step is right when it starts from the reference's state, so the error builds up in the test side's "
           "own.";
  }

  // The verdict is known, so a pass that cannot be made only leaves a note.
  void for_each_pass(const std::function<std::vector<SinglePass>()>& make,
                     const std::function<void(const SinglePass&)>& use) {
    const auto attempt = [&](const std::function<void()>& work) {
      try {
        work();
      } catch (const Error& error) {
        failure_ = error.what();
        run_.add_note("One pass could not be looked into: " + failure_);
      }
    };
    attempt([&] {
      for (const SinglePass& each : make()) attempt([&] { use(each); });
    });
  }

  ComparisonSet compare_pass(const ModelOnBackend& reference, const ModelOnBackend& test, Samples samples) const {
    samples.seeded = false;
    ComparisonSet set = compare_sides(
        {{.label = reference.label, .side = reference}, {.label = test.label, .side = test}}, options_, samples);
    if (const auto& error = set.runs.front().comparison.error) throw Error(*error);
    return set;
  }

  void add_layers(ComparisonSet& set) {
    ComparisonRun& inner = set.runs.front();
    inner.nodes = run_.nodes;
    compare_layers(inner, set.samples, options_.settings);
    inner.nodes = {};
    std::ranges::move(inner.comparison.layers, std::back_inserter(comparison_.layers));
  }

  void add_layers_of(const SinglePass& pass) {
    // The nodes of a merged decoder all lie inside an If.
    const auto flat = [&](const Runner* runner) {
      return runner->side().can_cut() ? flattened(runner->side(), pass.samples.at(0).tensors).side : runner->side();
    };
    ComparisonSet set = compare_pass(flat(pass.reference), flat(pass.test), pass.samples);
    close_models(set.runs.front(), options_);
    add_layers(set);
  }

  void search(const SinglePass& pass) {
    if (is_reproduced_) return;
    const CompareOptions& options = options_;
    ComparisonSet set = compare_pass(pass.reference->side(), pass.test->side(), pass.samples);
    ComparisonRun& inner = set.runs.front();
    is_reproduced_ = inner.most_isolating_failure() != nullptr;
    // A pass whose outputs could not be judged is not known to be right.
    if (!is_reproduced_ && inner.comparison.verdict != Verdict::match) fail_runtime("its outputs give no verdict");
    right_passes_ += is_reproduced_ ? 0 : 1;
    if (!is_reproduced_) return;
    explain_step(inner, set.samples, options);
    name_faulty_pass(inner, {});
    for (const Cause& cause : inner.comparison.causes) {
      if (std::ranges::count(comparison_.causes, cause.kind, &Cause::kind) == 0) comparison_.causes.push_back(cause);
    }
    close_models(inner, options);
    if (options.layers) add_layers(set);
    if (!depth_.locates) return;
    find_culprits(inner, depth_.repro, options.settings);
    comparison_.culprits = std::move(inner.comparison.culprits);
    comparison_.location = inner.comparison.location;
    if (comparison_.location) {
      std::string& reason = comparison_.location->reason;
      reason += fmt::format("{}This is {}, in {}.", reason.empty() ? "" : " ", pass.samples.sources.front().name,
                            pass.test->side().model.filename().string());
    }
  }

  ComparisonRun& run_;
  Comparison& comparison_;
  Pass& pass_;
  CompareOptions options_;
  const Depth& depth_;
  bool is_reproduced_ = false;
  size_t right_passes_ = 0;
  std::string failure_;  // Of the last pass that could not be made.
};

}  // namespace

void investigate(ComparisonSet& set, const CompareOptions& options, const Depth& depth) {
  if (set.pass->kind() == PassKind::samples) investigate_samples(set, options, depth);
  for (ComparisonRun& run : set.runs) {
    if (set.pass->kind() != PassKind::samples) SequenceInvestigation(run, *set.pass, options, depth).run();
    // These explain nothing of the networks' outputs, so the search above has gone on without them.
    for (const ProvedCause& cause : run.shipped_causes) run.add_cause(cause);
  }
}

}  // namespace twinrun
