// Causes in the state and the settings of a runtime.
#include <algorithm>
#include <future>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "jobs/causes/reruns.h"

namespace twinrun {
namespace {

Tensors run_paired(Runner& runner, const Tensors& inputs, const Trial& trial) {
  return as_reference_names(runner.run(inputs), trial.tally.pairing());
}

// The worst ratio over the evidence if this runner were the test side; nothing unless that is a cure.
std::optional<double> cure_by(Runner& runner, Trial& trial) {
  const Rule& rule = trial.tally.rule();
  double worst = 0;
  for (const Evidence& each : trial.tally.evidence()) {
    Noise noise(rule.precision, each.noise);
    const double ratio = worst_ratio(each.reference, run_paired(runner, each.sample.tensors, trial), noise, rule);
    if (ratio > rule.limit() || ratio * 4 > each.ratio) return std::nullopt;
    worst = std::max(worst, ratio);
  }
  return worst;
}

// Whether loading the one would only repeat the other.
bool same_setup(const Side& a, const Side& b) {
  const auto options_of = [](const Side& side) {
    std::vector<Option> options = side.spec.options;
    std::ranges::copy(side.overrides, std::back_inserter(options));
    return options;
  };
  return a.spec.name == b.spec.name && a.spec.command == b.spec.command && !a.derived && !b.derived &&
         same_model(a, b) && options_of(a) == options_of(b);
}

// Every optimiser rounds otherwise. Where noise was not measured, a small error may be no more than that.
bool may_be_rounding(const Evidence& evidence, const Rule& rule) {
  constexpr double small_error = 1e-3;
  return std::ranges::all_of(evidence.failed, [&](const std::string& name) {
    const Tensor& reference = at(evidence.reference, name);
    const Tensor& test = at(evidence.test, name);
    if (evidence.noise.contains(name) || rule.tolerance_for(name) || !is_float(reference.dtype()) ||
        reference.shape() != test.shape())
      return false;
    const Statistics found = statistics(reference, test);
    return found.nonfinite_unequal == 0 && found.relative_l2() < small_error;
  });
}

std::string setting(const Runner& runner, const std::string& key) {
  const auto found = runner.info().settings.find(key);
  return found == runner.info().settings.end() ? "" : found->second;
}

// The worst ratio once each side that `applies` accepts has the option; nothing unless that is a cure.
std::optional<double> cure_by_option(Trial& trial, const std::function<bool(const Runner&)>& applies,
                                     const Option& option, const Settings& settings) {
  if (!applies(*trial.reference) && !applies(*trial.test)) return std::nullopt;
  const auto changed = [&](const std::shared_ptr<Runner>& runner) {
    return applies(*runner) ? std::make_shared<Runner>(runner->side().with(option)) : runner;
  };
  const std::shared_ptr<Runner> reference = changed(trial.reference);
  const std::shared_ptr<Runner> test = changed(trial.test);
  const Rule& rule = trial.tally.rule();
  Perturber perturber(reference->side(), reference->side(), settings);
  double worst = 0;
  for (const Evidence& each : trial.tally.evidence()) {
    const Tensors expected = same_outputs(reference->run(each.sample.tensors), each);
    Noise noise(rule.precision, perturber, each.sample.tensors);
    noise.set_reference(expected);
    worst = std::max(worst, worst_ratio(expected, run_paired(*test, each.sample.tensors, trial), noise, rule, 3));
    if (worst > rule.limit()) return std::nullopt;
  }
  return worst;
}

}  // namespace

Tensors same_outputs(const Tensors& outputs, const Evidence& evidence) {
  Tensors chosen;
  for (const NamedTensor& named : evidence.reference) chosen.push_back({named.name, at(outputs, named.name)});
  return chosen;
}

std::optional<Cause> stability_cause(Trial& trial, const Samples& samples) {
  const Evidence& evidence = trial.tally.evidence().front();
  const Rule& rule = trial.tally.rule();
  const Tensors& inputs = evidence.sample.tensors;
  // Unsteadiness counts only where it is of the size of the error.
  const auto differ = [&](const Tensors& a, const Tensors& b) {
    Noise noise(rule.precision, evidence.noise);
    const double ratio = worst_ratio(a, b, noise, rule);
    if (ratio <= rule.limit()) return false;
    return std::ranges::any_of(evidence.failed, [&](const std::string& name) {
      const Tensor& reference = at(evidence.reference, name);
      const bool comparable = at(a, name).shape() == reference.shape() && at(b, name).shape() == reference.shape() &&
                              at(evidence.test, name).shape() == reference.shape();
      return !comparable || std::isinf(ratio) ||
             100 * statistics(at(a, name), at(b, name)).error_squares >=
                 statistics(reference, at(evidence.test, name)).error_squares;
    });
  };
  const auto fresh = [&] { return Runner(trial.test->side(), true); };

  // The first sample's run was a clean start, which saves loading the model again.
  if (evidence.index == 0 && !differ(evidence.test, run_paired(*trial.test, inputs, trial))) return std::nullopt;
  Runner first = fresh();
  const Tensors clean = run_paired(first, inputs, trial);
  const Tensors repeated = run_paired(first, inputs, trial);
  if (!differ(clean, evidence.test) && !differ(clean, repeated)) return std::nullopt;

  // A program that keeps its state on disk has no clean start, so two runs that each follow this sample are compared.
  Runner second = fresh();
  const Tensors clean_again = run_paired(second, inputs, trial);
  const bool starts_alike = !differ(clean, clean_again) || (!differ(repeated, clean_again) && differ(clean, repeated));
  if (starts_alike) {
    const Sample other = samples.at(evidence.index > 0 ? evidence.index - 1 : samples.size() - 1);
    const auto after_other = [&] {
      Runner runner = fresh();
      runner.run(other.tensors);
      return run_paired(runner, inputs, trial);
    };
    const Tensors followed = after_other();
    if (differ(clean_again, followed) && !differ(followed, after_other())) {
      return Cause{
          "stale_state",
          fmt::format(
              "the test side's answer for {} is repeatable, but depends on what ran before it: it changes after {}",
              evidence.sample.name, other.name),
          "Reset the state between samples, and look for an output buffer that is reused or not fully written.",
          evidence.failed};
    }
  }
  return Cause{"nondeterministic",
               fmt::format("the test side gives different answers for {} from run to run, by as much as the error",
                           evidence.sample.name),
               "Look for a race, memory that is not initialised, or dropout left on. Try one thread.", evidence.failed};
}

std::optional<Cause> optimizer_cause(Trial& trial) {
  if (std::ranges::all_of(trial.tally.evidence(),
                          [&](const Evidence& each) { return may_be_rounding(each, trial.tally.rule()); }))
    return std::nullopt;
  const Side& side = trial.test->side();
  const std::vector<Option> levels = side.backend->capabilities().optimizer_levels;
  std::optional<Cause> cause;
  // From no optimisation upwards, to find the highest level that is right. Each loads while the one below it runs.
  const auto load = [&](size_t level) {
    return std::async(std::launch::async, [&, level] {
      const Side changed = side.with(levels[level]);
      return same_setup(changed, trial.reference->side()) ? trial.reference : std::make_shared<Runner>(changed);
    });
  };
  std::future<std::shared_ptr<Runner>> next;
  for (size_t i = levels.size(); i-- > 0;) {
    auto loading = next.valid() ? std::move(next) : load(i);
    next = i > 0 ? load(i - 1) : decltype(next)();
    const auto ratio = cure_by(*loading.get(), trial);
    if (!ratio) break;
    const std::string option = levels[i].first + "=" + levels[i].second;
    cause =
        Cause{"optimizer",
              fmt::format("the graph optimiser changes the result: with {} it is right {}", option, cure_text(*ratio)),
              fmt::format("--test {}:{} cures it. Ship with that setting, and report the fault to the runtime.",
                          side.spec.name, option),
              failed_outputs(trial.tally.evidence())};
  }
  return cause;
}

std::optional<Cause> train_mode_cause(Trial& trial, const Settings& settings) {
  const auto is_training = [](const Runner& runner) { return setting(runner, "mode") == "train"; };
  const auto ratio = cure_by_option(trial, is_training, {"mode", "eval"}, settings);
  if (!ratio) return std::nullopt;
  return Cause{"train_mode",
               fmt::format("the {} module is in train mode; after eval() the two sides agree {}",
                           is_training(*trial.reference) ? "reference" : "test", cure_text(*ratio)),
               "Call model.eval() before using or exporting it, or give its back end as torch:mode=eval.",
               failed_outputs(trial.tally.evidence())};
}

std::optional<Cause> strides_cause(Trial& trial, const Settings& settings) {
  const auto gets_strides = [](const Runner& runner) { return !setting(runner, "strides").empty(); };
  const auto ratio = cure_by_option(trial, gets_strides, {"contiguous", "on"}, settings);
  if (!ratio) return std::nullopt;
  const std::string strides = setting(gets_strides(*trial.test) ? *trial.test : *trial.reference, "strides");
  return Cause{"input_layout",
               fmt::format("a callable ignores strides: {}, and on a contiguous copy the two sides agree {}", strides,
                           cure_text(*ratio)),
               "Call x.contiguous() or np.ascontiguousarray(x) before its memory is handed over.",
               failed_outputs(trial.tally.evidence())};
}

}  // namespace twinrun
