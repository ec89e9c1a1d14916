#include "quantization/tuner.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "core/median.h"
#include "core/progress.h"

namespace twinrun {

Tuner::Tuner(const MixedPrecisionModel& mixed, ModelOnBackend fast_side, AccuracyEvaluator& evaluator,
             Tensors timed_inputs, Progress progress)
    : mixed_(mixed),
      fast_side_(std::move(fast_side)),
      evaluator_(evaluator),
      timed_inputs_(std::move(timed_inputs)),
      progress_(std::move(progress)) {}

// CPU runtimes compute fp16 nodes in fp32, which hides fp16's rounding. On a CPU the model is therefore also scored
// with that rounding simulated, and the worse score counts.
Scorer Tuner::score(const std::shared_ptr<Runner>& runner, graph::PrecisionPlan precision_plan) {
  Scorer real = evaluator_.score(runner);
  const std::string& device = runner->info().device;
  if (std::ranges::count(precision_plan.levels, Precision::fp16) == 0 ||
      (!device.empty() && !device.starts_with("CPU")))
    return real;
  precision_plan.simulates_fp16 = true;
  const Scorer simulated = evaluator_.score(std::make_shared<Runner>(
      fast_side_.with(graph::apply_precision_plan(mixed_.side.onnx(), precision_plan, mixed_.calibration.ranges))));
  const double change = simulated.values(evaluator_.all()).front() - real.values(evaluator_.all()).front();
  // A NaN here is fp16's overflow.
  return std::isnan(change) || evaluator_.direction().loss(change, 1) > 0 ? simulated : real;
}

const Scorer& Tuner::scorer_of(const Reverted& reverted) {
  if (scorers_.contains(reverted)) return scorers_.at(reverted);
  const auto runner = std::make_shared<Runner>(mixed_.side.with(mixed_.model(reverted)));
  const Scorer& scorer = scorers_[reverted] = score(runner, mixed_.precision_plan(reverted));
  QuantizeStep& step = steps_.emplace_back();
  for (const size_t node : reverted) step.reverted.push_back(mixed_.side.onnx().nodes()[node].name);
  step.value = scorer.values(evaluator_.search_subset()).front();
  step.drop = drop(reverted, evaluator_.search_subset());
  step.drop_on_all = drop(reverted, evaluator_.all());
  constexpr TimingRequest quick_timing = {.most_runs = 500, .most_s = 0.2, .settle_s = 0.02};
  step.latency_ms = 1000 * median(runner->time(timed_inputs_, quick_timing).runs_s);
  return scorer;
}

double Tuner::drop(const Reverted& reverted, Weights subset) {
  const double before = evaluator_.float_scorer().values(subset).front();
  return evaluator_.direction().loss(scorer_of(reverted).values(subset).front() - before, before);
}

std::vector<size_t> Tuner::rank(const OutputErrorMeter& meter) {
  const graph::Model& model = mixed_.side.onnx();
  const graph::PrecisionPlan whole = mixed_.precision_plan();
  const std::vector<size_t> convertible = convertible_nodes(model, mixed_.choices.default_level.value());
  graph::PrecisionPlan none = whole;
  none.assumes_int8_consumers = none.simulates_fp16 = true;
  std::vector<size_t> ranked;
  for (const size_t node : convertible) {
    if (whole.levels[node] != Precision::fp32 && !mixed_.choices.by_node.contains(node)) ranked.push_back(node);
    none.levels[node] = Precision::fp32;
  }
  const auto sensitivity_of = [&](size_t node) {
    graph::PrecisionPlan alone = none;
    alone.levels[node] = whole.levels[node];
    return meter.error_of(graph::apply_precision_plan(model, alone, mixed_.calibration.ranges));
  };
  // Two layers are measured at a time, because loading a model keeps only one core busy.
  for (size_t i = 0; i < ranked.size(); i += 2) {
    report_progress(progress_, "Ranking layers", i, ranked.size());
    auto second =
        i + 1 < ranked.size() ? std::async(std::launch::async, sensitivity_of, ranked[i + 1]) : std::future<double>();
    sensitivities_[ranked[i]] = sensitivity_of(ranked[i]);
    if (second.valid()) sensitivities_[ranked[i + 1]] = second.get();
  }
  std::ranges::stable_sort(ranked, std::greater(), [&](size_t node) { return sensitivities_.at(node); });
  return ranked;
}

std::optional<Reverted> Tuner::search(double max_drop, const std::function<OutputErrorMeter()>& make_meter) {
  const auto holds = [&](const Reverted& reverted, Weights subset) {
    return drop(reverted, subset) <= max_drop + gate_slack;
  };
  std::optional<std::vector<size_t>> ranked;
  const auto search_on = [&](const AccuracyEvaluator::Subset& subset) -> std::optional<Reverted> {
    if (holds({}, subset)) return Reverted{};
    if (!ranked) ranked = rank(make_meter());
    // At least one layer must stay converted. If the user's levels already keep one, all ranked layers may be reverted.
    const bool has_own = std::ranges::any_of(
        convertible_nodes(mixed_.side.onnx(), mixed_.choices.default_level.value()), [&](size_t node) {
          return mixed_.choices.by_node.contains(node) && mixed_.choices.by_node.at(node) != Precision::fp32;
        });
    return fewest_to_revert(*ranked, ranked->size() - (has_own || ranked->empty() ? 0 : 1),
                            [&](const Reverted& reverted) { return holds(reverted, subset); });
  };
  auto found = search_on(evaluator_.search_subset());
  if (found && holds(*found, evaluator_.all())) return found;
  used_all_samples_ = true;
  return search_on(evaluator_.all());
}

}  // namespace twinrun
