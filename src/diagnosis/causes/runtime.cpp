// Causes in the state and the settings of a runtime.
#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "diagnosis/causes/reruns.h"
#include "execution/call_record.h"
#include "formats/openvino_ir.h"
#include "graph/facts.h"
#include "model/format.h"

namespace twinrun {
namespace {

Tensors run_paired(Runner& runner, const Tensors& inputs, const CheckRun& check_run) {
  return as_reference_names(runner.run(inputs), check_run.accumulator.pairing());
}

// Whether both have the same model, back end and options, so that one loaded model can serve for both.
bool same_setup(const ModelOnBackend& a, const ModelOnBackend& b) {
  const auto options_of = [](const ModelOnBackend& side) {
    std::vector<Option> options = side.spec.options;
    std::ranges::copy(side.overrides, std::back_inserter(options));
    return options;
  };
  return a.spec.name == b.spec.name && a.spec.command == b.spec.command && !a.derived && !b.derived &&
         a.leaves_weights_mapped == b.leaves_weights_mapped && same_model(a, b) && options_of(a) == options_of(b);
}

// Whether the error is small and was judged by the stated bound only, so that it may be mere rounding.
bool may_be_rounding(const FailedSample& failure, const MatchRule& rule) {
  return std::ranges::all_of(failure.failed, [&](const std::string& name) {
    const Tensor& reference = at(failure.reference, name);
    const Tensor& test = at(failure.test, name);
    if (failure.noise.contains(name) || rule.tolerance_for(name) || !is_float(reference.dtype()) ||
        reference.shape() != test.shape())
      return false;
    const Statistics found = statistics(reference, test);
    return found.nonfinite_unequal == 0 && found.relative_l2() < policy::optimizer_rounding_error;
  });
}

// A difference between two runs counts only if it is large enough to explain the error.
bool differ_as_much(const Tensors& a, const Tensors& b, const FailedSample& failure, const MatchRule& rule) {
  Noise noise(rule.precision, failure.noise);
  const double ratio = worst_ratio(a, b, noise, rule);
  if (ratio <= rule.limit()) return false;
  return std::ranges::any_of(failure.failed, [&](const std::string& name) {
    const Tensor& reference = at(failure.reference, name);
    const bool comparable = at(a, name).shape() == reference.shape() && at(b, name).shape() == reference.shape() &&
                            at(failure.test, name).shape() == reference.shape();
    return !comparable || std::isinf(ratio) ||
           statistics(at(a, name), at(b, name)).error_squares >=
               std::pow(policy::least_instability_share, 2) *
                   statistics(reference, at(failure.test, name)).error_squares;
  });
}

// The name of an operator that draws random numbers, in any format. Empty if the model has none.
std::string random_node_of(const Runner& runner) {
  const ModelOnBackend& side = runner.side();
  const bool is_ir = !side.graph && has_format(side.model, FormatKind::openvino_ir);
  if (side.graph && !graph::has_randomness(*side.graph)) return "";
  const auto operators = side.graph ? graph::count_operators(*side.graph)
                         : is_ir    ? read_ir_summary(side.model).operators
                                    : runner.info().operators;
  for (const auto& [name, count] : operators) {
    const std::string plain = lowercase(name);
    if (plain.find("rand") != plain.npos || plain.find("bernoulli") != plain.npos ||
        plain.find("multinomial") != plain.npos)
      return name;
  }
  return side.graph ? "Dropout" : "";
}

std::string setting(const Runner& runner, const std::string& key) {
  const auto found = runner.info().settings.find(key);
  return found == runner.info().settings.end() ? "" : found->second;
}

// Gives the option to each side for which `applies` holds. If the sides then match, gives the worst ratio.
std::optional<double> cure_by_option(CheckRun& check_run, const std::function<bool(const Runner&)>& applies,
                                     const Option& option, const Settings& settings) {
  if (!applies(*check_run.reference) && !applies(*check_run.test)) return std::nullopt;
  const auto changed = [&](const std::shared_ptr<Runner>& runner) {
    return applies(*runner) ? std::make_shared<Runner>(runner->side().with(option)) : runner;
  };
  const std::shared_ptr<Runner> reference = changed(check_run.reference);
  const std::shared_ptr<Runner> test = changed(check_run.test);
  const MatchRule& rule = check_run.accumulator.rule();
  Perturber perturber(reference->side(), reference->side(), settings);
  double worst = 0;
  for (const FailedSample& each : check_run.accumulator.failed_samples()) {
    const Tensors expected = same_outputs(reference->run(each.sample.tensors), each);
    Noise noise(rule.precision, perturber, each.sample.tensors);
    noise.set_reference(expected);
    const Tensors got = run_paired(*test, each.sample.tensors, check_run);
    const double ratio = worst_ratio(expected, got, noise, rule, policy::few_noise_runs);
    if (ratio > rule.limit() && !leaves_only_fp16(each, expected, got)) return std::nullopt;
    worst = std::max(worst, ratio);
  }
  return worst;
}

}  // namespace

std::optional<double> cure_by_runner(Runner& runner, CheckRun& check_run) {
  const MatchRule& rule = check_run.accumulator.rule();
  double worst = 0;
  for (const FailedSample& each : check_run.accumulator.failed_samples()) {
    Noise noise(rule.precision, each.noise);
    const double ratio = worst_ratio(each.reference, run_paired(runner, each.sample.tensors, check_run), noise, rule);
    if (!is_cured(each.ratio, ratio, rule)) return std::nullopt;
    worst = std::max(worst, ratio);
  }
  return worst;
}

Tensors same_outputs(const Tensors& outputs, const FailedSample& failure) {
  Tensors chosen;
  for (const NamedTensor& named : failure.reference) chosen.push_back({named.name, at(outputs, named.name)});
  return chosen;
}

std::optional<ProvedCause> stability_cause(CheckRun& check_run, const Samples& samples) {
  const FailedSample& failure = check_run.accumulator.failed_samples().front();
  const MatchRule& rule = check_run.accumulator.rule();
  const Tensors& inputs = failure.sample.tensors;
  const auto differ = [&](const Tensors& a, const Tensors& b) { return differ_as_much(a, b, failure, rule); };
  if (const std::string node = random_node_of(*check_run.test); !node.empty()) {
    if (!differ(failure.test, run_paired(*check_run.test, inputs, check_run))) return std::nullopt;
    return ProvedCause{
        CauseKind::nondeterministic,
        fmt::format("the test model draws random numbers, at {}, and so its answer for {} changes from run to run "
                    "by as much as the error",
                    node, failure.sample.name),
        "No runtime draws the same numbers as another. Make them an input of both models, or set the input that "
        "scales them to zero.",
        failure.failed};
  }
  const auto fresh = [&] { return Runner(check_run.test->side(), true); };

  // Nothing ran before the first sample. So if that repeats in the loaded model, there is no need to load a fresh one.
  if (failure.index == 0 && !differ(failure.test, run_paired(*check_run.test, inputs, check_run))) return std::nullopt;
  Runner first = fresh();
  const Tensors clean = run_paired(first, inputs, check_run);
  const Tensors repeated = run_paired(first, inputs, check_run);
  if (!differ(clean, failure.test) && !differ(clean, repeated)) return std::nullopt;

  // A program may keep its state on disk, where a new process does not reset it. Its runs are then still alike if each
  // follows a run of this same sample.
  Runner second = fresh();
  const Tensors clean_again = run_paired(second, inputs, check_run);
  const bool starts_alike = !differ(clean, clean_again) || (!differ(repeated, clean_again) && differ(clean, repeated));
  if (starts_alike) {
    const Sample other = samples.at(failure.index > 0 ? failure.index - 1 : samples.size() - 1);
    const auto after_other = [&] {
      Runner runner = fresh();
      runner.run(other.tensors);
      return run_paired(runner, inputs, check_run);
    };
    const Tensors followed = after_other();
    if (differ(clean_again, followed) && !differ(followed, after_other())) {
      return ProvedCause{
          CauseKind::stale_state,
          fmt::format(
              "the test side's answer for {} is repeatable, but depends on what ran before it: it changes after {}",
              failure.sample.name, other.name),
          "Reset the state between samples, and look for an output buffer that is reused or not fully written.",
          failure.failed};
    }
  }
  return ProvedCause{
      CauseKind::nondeterministic,
      fmt::format("the test side gives different answers for {} from run to run, by as much as the error",
                  failure.sample.name),
      "Look for a race, memory that is not initialised, or dropout left on. Try one thread.", failure.failed};
}

std::optional<ProvedCause> hidden_state_cause(CheckRun& check_run) {
  const FailedSample& failure = check_run.accumulator.failed_samples().front();
  const auto records_calls = check_run.reference->side().backend->capabilities().trace_calls;
  const auto differs = [&](const Tensors& first, const Tensors& again) {
    return differ_as_much(first, again, failure, check_run.rule());
  };
  if (!records_calls ||
      !differs(failure.reference, same_outputs(check_run.reference->run(failure.sample.tensors), failure)) ||
      differs(failure.test, run_paired(*check_run.test, failure.sample.tensors, check_run)))
    return std::nullopt;
  const CallRecord record = read_call_record(
      check_run.reference->run_traced(failure.sample.tensors, asking_for_calls(), std::nullopt).outputs);
  if (record.kept.empty()) return std::nullopt;
  return ProvedCause{
      CauseKind::hidden_state,
      fmt::format("the module keeps {} between calls, so its answer for {} depends on the previous call, by as much as "
                  "the error. The test side's does not",
                  quoted_list(record.kept), failure.sample.name),
      "An export holds such a tensor as a constant. Make it an input and an output of forward(), export again, and "
      "compare with --state OUTPUT=INPUT.",
      failed_outputs(check_run.accumulator.failed_samples())};
}

std::optional<ProvedCause> optimizer_cause(CheckRun& check_run) {
  if (std::ranges::all_of(check_run.accumulator.failed_samples(), [&](const FailedSample& each) {
        return may_be_rounding(each, check_run.accumulator.rule());
      }))
    return std::nullopt;
  const ModelOnBackend& side = check_run.test->side();
  const std::vector<Option> levels = side.backend->capabilities().optimizer_levels;
  std::optional<ProvedCause> cause;
  const auto load = [&](size_t level) {
    return std::async(std::launch::async, [&, level] {
      const ModelOnBackend changed = side.with(levels[level]);
      return same_setup(changed, check_run.reference->side()) ? check_run.reference : std::make_shared<Runner>(changed);
    });
  };
  // From no optimisation upwards, to find the highest level that is right. The second loads beside the first.
  auto second = levels.size() > 1 ? load(levels.size() - 2) : std::future<std::shared_ptr<Runner>>();
  for (size_t i = levels.size(); i-- > 0;) {
    const auto ratio = cure_by_runner(*(i + 2 == levels.size() ? second.get() : load(i).get()), check_run);
    if (!ratio) break;
    const std::string option = levels[i].first + "=" + levels[i].second;
    cause = ProvedCause{
        CauseKind::optimizer,
        fmt::format("the graph optimiser changes the result: with {} it is right {}", option, cure_text(*ratio)),
        fmt::format("--test {}:{} cures it. Ship with that setting, and report the fault to the runtime.",
                    side.spec.name, option),
        failed_outputs(check_run.accumulator.failed_samples())};
    cause->settings = {levels[i]};
  }
  return cause;
}

std::optional<ProvedCause> train_mode_cause(CheckRun& check_run, const Settings& settings) {
  const auto is_training = [](const Runner& runner) { return setting(runner, "mode") == "train"; };
  const auto ratio = cure_by_option(check_run, is_training, {"mode", "eval"}, settings);
  if (!ratio) return std::nullopt;
  return ProvedCause{CauseKind::train_mode,
                     fmt::format("the {} module is in train mode; after eval() the two sides agree {}",
                                 is_training(*check_run.reference) ? "reference" : "test", cure_text(*ratio)),
                     "Call model.eval() before using or exporting it, or give its back end as torch:mode=eval.",
                     failed_outputs(check_run.accumulator.failed_samples())};
}

std::optional<ProvedCause> strides_cause(CheckRun& check_run, const Settings& settings) {
  const auto gets_strides = [](const Runner& runner) { return !setting(runner, "strides").empty(); };
  const auto ratio = cure_by_option(check_run, gets_strides, {"contiguous", "on"}, settings);
  if (!ratio) return std::nullopt;
  const std::string strides =
      setting(gets_strides(*check_run.test) ? *check_run.test : *check_run.reference, "strides");
  return ProvedCause{CauseKind::input_layout,
                     fmt::format("a callable ignores strides: {}, and on a contiguous copy the two sides agree {}",
                                 strides, cure_text(*ratio)),
                     "Call x.contiguous() or np.ascontiguousarray(x) before its memory is handed over.",
                     failed_outputs(check_run.accumulator.failed_samples())};
}

}  // namespace twinrun
