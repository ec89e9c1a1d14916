#include "quantization/tuner.h"

#include <algorithm>
#include <future>

#include "core/median.h"
#include "core/progress.h"

namespace twinrun {

Tuner::Tuner(const Subject& subject, ModelOnBackend watcher, Study& study, Tensors timed_inputs, Progress progress)
    : subject_(subject),
      watcher_(std::move(watcher)),
      study_(study),
      timed_inputs_(std::move(timed_inputs)),
      progress_(std::move(progress)) {}

// A CPU hides fp16's rounding, so there the worse of two counts: the model as it runs, and with that rounding put back.
Scorer Tuner::score(const std::shared_ptr<Runner>& runner, graph::PrecisionPlan lowering) {
  Scorer real = study_.score(runner);
  const std::string& device = runner->info().device;
  if (std::ranges::count(lowering.levels, Precision::fp16) == 0 || (!device.empty() && !device.starts_with("CPU")))
    return real;
  lowering.simulates_fp16 = true;
  const Scorer imitated = study_.score(std::make_shared<Runner>(
      watcher_.with(graph::apply_precision_plan(subject_.side.onnx(), lowering, subject_.calibration.ranges))));
  return imitated.values(study_.all()) < real.values(study_.all()) ? imitated : real;
}

const Scorer& Tuner::scorer_of(const Reverted& reverted) {
  if (scorers_.contains(reverted)) return scorers_.at(reverted);
  const auto runner = std::make_shared<Runner>(subject_.side.with(subject_.model(reverted)));
  const Scorer& scorer = scorers_[reverted] = score(runner, subject_.lowering(reverted));
  QuantizeStep& step = steps_.emplace_back();
  for (const size_t node : reverted) step.reverted.push_back(subject_.side.onnx().nodes()[node].name);
  step.value = scorer.values(study_.search_part()).front();
  step.drop = drop(reverted, study_.search_part());
  step.drop_on_all = drop(reverted, study_.all());
  step.latency_ms =
      1000 * median(runner->time(timed_inputs_, {.most_runs = 500, .most_s = 0.2, .settle_s = 0.02}).runs_s);
  return scorer;
}

double Tuner::drop(const Reverted& reverted, Weights part) {
  return study_.before().values(part).front() - scorer_of(reverted).values(part).front();
}

std::vector<size_t> Tuner::rank(const Probe& probe) {
  const graph::Model& model = subject_.side.onnx();
  const graph::PrecisionPlan whole = subject_.lowering();
  const std::vector<size_t> lowerable = lowerable_nodes(model, subject_.choices.usual.value());
  graph::PrecisionPlan none = whole;
  none.assumes_int8_consumers = none.simulates_fp16 = true;
  std::vector<size_t> ranked;
  for (const size_t node : lowerable) {
    if (whole.levels[node] != Precision::fp32 && !subject_.choices.named.contains(node)) ranked.push_back(node);
    none.levels[node] = Precision::fp32;
  }
  const auto harm_of = [&](size_t node) {
    graph::PrecisionPlan alone = none;
    alone.levels[node] = whole.levels[node];
    return probe.error_of(graph::apply_precision_plan(model, alone, subject_.calibration.ranges));
  };
  // Two at a time: loading a model keeps only one core busy.
  for (size_t i = 0; i < ranked.size(); i += 2) {
    report_progress(progress_, "Ranking layers", i, ranked.size());
    auto second =
        i + 1 < ranked.size() ? std::async(std::launch::async, harm_of, ranked[i + 1]) : std::future<double>();
    harms_[ranked[i]] = harm_of(ranked[i]);
    if (second.valid()) harms_[ranked[i + 1]] = second.get();
  }
  std::ranges::stable_sort(ranked, std::greater(), [&](size_t node) { return harms_.at(node); });
  return ranked;
}

std::optional<Reverted> Tuner::search(double max_drop, const std::function<Probe()>& make_probe) {
  const auto holds = [&](const Reverted& reverted, Weights part) { return drop(reverted, part) <= max_drop + 1e-12; };
  std::optional<std::vector<size_t>> ranked;
  const auto search_on = [&](const Study::Part& part) -> std::optional<Reverted> {
    if (holds({}, part)) return Reverted{};
    if (!ranked) ranked = rank(make_probe());
    // Something has to stay lowered, unless the user's own choices do.
    const bool has_own =
        std::ranges::any_of(lowerable_nodes(subject_.side.onnx(), subject_.choices.usual.value()), [&](size_t node) {
          return subject_.choices.named.contains(node) && subject_.choices.named.at(node) != Precision::fp32;
        });
    return fewest_to_revert(*ranked, ranked->size() - (has_own || ranked->empty() ? 0 : 1),
                            [&](const Reverted& reverted) { return holds(reverted, part); });
  };
  auto found = search_on(study_.search_part());
  if (found && holds(*found, study_.all())) return found;
  used_all_samples_ = true;
  return search_on(study_.all());
}

}  // namespace twinrun
