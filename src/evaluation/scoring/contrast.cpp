#include "evaluation/scoring/contrast.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {

namespace {

// Another runtime or precision does not gain this much by itself.
constexpr double suspicious_gain = 0.1;

}  // namespace

std::string interval_caveat(double low_drop, double high_drop, double limit) {
  const bool holds_limit = low_drop <= limit + gate_slack && high_drop > limit + gate_slack;
  if (!holds_limit) return "";
  return fmt::format(
      ". Its 95% interval, {:.4f} to {:.4f}, reaches past that limit, so other samples could decide otherwise",
      low_drop + 0.0, high_drop);
}

std::string Direction::loss_text(double amount) const {
  // A KL divergence is often far smaller than four places show.
  if (is_lower_better && !is_relative) return fmt::format("rises by {:.4g}", std::max(amount, 0.0));
  return fmt::format("{} by {}{:.4f}", is_lower_better ? "rises" : "drops", is_relative ? "a share of " : "",
                     std::max(amount, 0.0));
}

Direction direction_of(const std::string& metric, const std::vector<std::string>& lower_is_better) {
  const bool is_lower_better = std::ranges::count(lower_is_better, metric) > 0;
  return {is_lower_better, is_lower_better && metric == "perplexity"};
}

Metrics metrics_of(const std::vector<std::string>& names, const std::vector<double>& values) {
  Metrics metrics;
  for (size_t i = 0; i < names.size(); ++i) metrics[names[i]] = values[i];
  return metrics;
}

void add_metric(ScoredSet& set, const std::string& name, size_t samples, const std::function<double(Weights)>& value) {
  set.scores.metrics[name] = value(std::vector<uint32_t>(samples, 1));
  set.scorer.names.push_back(name);
  set.scorer.values = [others = set.scorer.values, value](Weights weights) {
    std::vector<double> values = others ? others(weights) : std::vector<double>();
    values.push_back(value(weights));
    return values;
  };
}

std::string why_inconclusive(const ScoredSet& first, const std::string& metric) {
  return first.inconclusive_reasons.contains("")       ? first.inconclusive_reasons.at("")
         : first.inconclusive_reasons.contains(metric) ? first.inconclusive_reasons.at(metric)
                                                       : "";
}

void mark_inconclusive(ScoreResult& result, const std::string& reason) {
  if (result.verdict > Verdict::match) return;
  result.verdict = Verdict::inconclusive;
  result.notes.push_back(fmt::format("The gate shows nothing: {}.", reason));
}

void add_gate(ScoreResult& result, Gate gate) {
  result.verdict = std::max(result.verdict.value_or(Verdict::match), gate.holds ? Verdict::match : Verdict::mismatch);
  result.gates.push_back(std::move(gate));
}

void contrast_sets(ScoreResult& result, std::vector<ScoredSet> sets, const Contrast& contrast, uint64_t seed) {
  std::vector<Scorer> scorers;
  for (ScoredSet& set : sets) {
    for (const std::string& name : set.scorer.names) {
      if (std::ranges::count(result.metric_names, name) == 0) result.metric_names.push_back(name);
    }
    scorers.push_back(std::move(set.scorer));
    result.results.push_back(std::move(set.scores));
  }
  const Metrics& first = result.results.front().metrics;
  if (!contrast.metric.empty()) result.metric = contrast.metric;
  if (!first.contains(result.metric))
    fail_input("the metric is '{}'; there are {}", result.metric, quoted_list(scorers.front().names));
  const Direction direction = direction_of(result.metric, result.lower_is_better);
  const double base_value = first.at(result.metric);
  if (contrast.max_drop && scorers.size() > 1 &&
      !(direction.is_lower_better ? std::isfinite(base_value) : base_value > *contrast.max_drop)) {
    result.verdict = Verdict::inconclusive;
    result.notes.push_back(
        fmt::format("The gate cannot fail: {} of {} is {}. Check its classes and units, or choose another --metric.",
                    result.metric, result.results.front().name,
                    !std::isfinite(base_value) ? "undefined on these samples"
                                               : fmt::format("only {:.4f}", first.at(result.metric))));
  }

  const auto intervals = paired_intervals(scorers, result.samples, contrast.bootstrap, seed);
  for (size_t set = 1; set < scorers.size(); ++set) {
    Scores& scores = result.results[set];
    for (size_t i = 0; i < scorers[set].names.size(); ++i) {
      const std::string& name = scorers[set].names[i];
      const double change = first.contains(name) ? scores.metrics.at(name) - first.at(name) : NAN;
      const auto [low, high] = intervals[set - 1][i];
      if (!std::isnan(change)) scores.differences.push_back({name, change, low, high, low > 0 || high < 0});
    }
    const auto change = std::ranges::find(scores.differences, result.metric, &Difference::metric);
    const bool has_change = change != scores.differences.end();
    const double drop = has_change ? direction.loss(change->value, base_value) : NAN;
    const double least =
        has_change ? direction.loss(direction.is_lower_better ? change->low : change->high, base_value) : NAN;
    const double most =
        has_change ? direction.loss(direction.is_lower_better ? change->high : change->low, base_value) : NAN;
    if (-drop > suspicious_gain && !(most >= 0))
      result.notes.push_back(
          fmt::format("{} beats {} by {:.4f} in {}. If both stand for one model, the labels may be misread, or the "
                      "first is the one "
                      "that is wrong.",
                      scores.name, result.results.front().name, std::abs(change->value), result.metric));
    if (!contrast.max_drop || result.verdict == Verdict::inconclusive) continue;
    add_gate(result, {std::isnan(drop) ? fmt::format("{} has no {}", scores.name, result.metric)
                                       : fmt::format("{} of {} {}, and {:g} is allowed{}", result.metric, scores.name,
                                                     direction.loss_text(drop), *contrast.max_drop,
                                                     interval_caveat(least, most, *contrast.max_drop)),
                      drop <= *contrast.max_drop + gate_slack});
    scores.allowed_change =
        *contrast.max_drop * (direction.is_lower_better ? 1 : -1) * (direction.is_relative ? base_value : 1);
    scores.misses_gate = !result.gates.back().holds;
  }
}

}  // namespace twinrun
