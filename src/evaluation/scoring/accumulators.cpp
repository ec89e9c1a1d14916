#include "evaluation/scoring/accumulators.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/text.h"
#include "evaluation/scoring/chance.h"
#include "evaluation/scoring/class_map.h"
#include "metrics/classes.h"

namespace twinrun {
namespace {

constexpr const char* mostly_unread = "most samples could not be read";

// Keeps only the metrics that an Accuracy Checker configuration lists, under the names that it gives them.
void rename_metrics(ScoredSet& set, std::vector<std::pair<std::string, std::string>> names) {
  std::vector<size_t> places;
  Metrics metrics;
  const std::vector<std::string> own = std::exchange(set.scorer.names, {});
  if (std::ranges::count(own, "agreement") > 0) names.emplace_back("agreement", "agreement");
  for (const auto& [shown, name] : names) {
    if (!set.scores.metrics.contains(name))
      fail_input("the metric {} needs scores, and the model gives only its best class", shown);
    if (metrics.contains(shown)) fail_input("two metrics are named {}. Give each a `name`", shown);
    places.push_back(static_cast<size_t>(std::ranges::find(own, name) - own.begin()));
    metrics[shown] = set.scores.metrics.at(name);
    set.scorer.names.push_back(shown);
    if (set.inconclusive_reasons.contains(name)) set.inconclusive_reasons[shown] = set.inconclusive_reasons.at(name);
    for (ClassScores& each : set.scores.classes) {
      if (each.metrics.contains(name)) each.metrics[shown] = each.metrics.at(name);
    }
  }
  set.scores.metrics = metrics;
  set.scorer.values = [places, all = set.scorer.values](Weights weights) {
    const std::vector<double> values = all(weights);
    std::vector<double> chosen;
    for (const size_t place : places) chosen.push_back(values[place]);
    return chosen;
  };
}

void count_warnings(WarningCounts& counts, const Prediction& prediction, const Item& item) {
  for (const std::string& warning : prediction.warnings)
    ++counts.try_emplace(warning, 0, item.name).first->second.first;
}

std::unique_ptr<Tally> make_tally(const Plan& plan, double max_drop) {
  switch (plan.dataset.task) {
    case Task::language_model: return tally_tokens(plan);
    case Task::text_classification: return tally_classes(plan);
    case Task::embedding: return tally_embeddings(plan, max_drop);
    case Task::speech: return tally_words(plan);
    default: return std::make_unique<ScoreAccumulator>(plan);
  }
}

}  // namespace

void ScoreAccumulator::add(size_t index, const Prediction& prediction, const Tensor* first) {
  const Task task = plan_.dataset.task;
  const Item& item = plan_.dataset.items[index];
  if (collector_) collector_->add(index, prediction.tensor);
  count_warnings(warnings_, prediction, item);
  if (predicts_classes(task) && classes_seen_.size() < 2)
    classes_seen_.insert(predicted_class(prediction.tensor).value_or(-1));
  if (task == Task::segmentation) {
    for (const int16_t label : prediction.tensor.values<int16_t>()) {
      if (classes_seen_.size() > 1) break;
      if (label != -1) classes_seen_.insert(label);
    }
  }
  is_first_ = first == nullptr;
  if (is_first_ && !predicts_classes(task) && collector_) return agreements_.push_back({1, 1});
  const auto [agree, all] =
      agreements_.emplace_back(agreement(task, is_first_ ? prediction.tensor : *first, prediction.tensor));
  if (is_first_ || agree == all) return;
  Flip& flip = flips_.emplace_back(item.name, agree / all);
  if (task == Task::detection) {
    flip.thumbnail.outlines =
        confident_outlines(*first, prediction.tensor, [&, classes = ClassMap(plan_)](double label) {
          // Whether the model counts a parent class is known only at the end.
          const auto place = plan_.dataset.has_parent_class ? std::nullopt : classes.find(label);
          return place ? plan_.dataset.classes[*place].name : "";
        });
  }
  if (!predicts_classes(task)) return;
  flip.first = predicted_class(*first);
  flip.predicted = predicted_class(prediction.tensor);
  if (item.labels.size() == 1) flip.label = item.labels.front();
}

void ScoreAccumulator::follow(const Tally& first) {
  if (collector_) collector_->follow(*dynamic_cast<const ScoreAccumulator&>(first).collector_);
}

std::string ScoreAccumulator::usual_metric() const {
  if (!collector_) return "agreement";
  return plan_.recipe.metric_names.empty() ? collector_->usual_metric() : plan_.recipe.metric_names.front().first;
}

ScoredSet ScoreAccumulator::finish(BackendRun& run, bool is_paired, std::vector<std::string>& notes) {
  const size_t samples = agreements_.size();
  ScoredSet set = collector_ ? collector_->finish(run, notes) : ScoredSet{};
  set.scores.name = run.backend.name;
  if (is_paired || !collector_)
    add_metric(set, "agreement", samples,
               [counts = agreements_](Weights weights) { return weighted_share(counts, weights); });
  if (collector_ && !plan_.recipe.metric_names.empty()) rename_metrics(set, plan_.recipe.metric_names);
  const Task task = plan_.dataset.task;
  if (!is_first_ && collector_ && (task == Task::classification || task == Task::video)) {
    McNemar& test = run.mcnemar.emplace();
    for (const Flip& flip : flips_)
      test.lost += flip.first == flip.label ? 1 : 0, test.gained += flip.predicted == flip.label ? 1 : 0;
    test.p_value = mcnemar_p(test.lost, test.gained);
  }
  for (Flip& flip : flips_) {
    for (Outline& outline : flip.thumbnail.outlines) {
      // A tag starts with the class's number.
      const size_t end = outline.tag.find(' ');
      const std::string name =
          collector_ ? collector_->class_name(parse_double(outline.tag.substr(0, end)).value_or(-1)) : "";
      if (!name.empty()) outline.tag.replace(0, end, name);
    }
  }
  run.flips = std::move(flips_);
  for (const auto& [warning, seen] : warnings_)
    notes.push_back(fmt::format("On {}, {} ({} of {}; the first is {}).", run.backend.name, warning, seen.first,
                                counted(samples, "sample"), seen.second));
  if (classes_seen_.size() == 1 && task != Task::multi_label) {
    const std::string text = fmt::format("{} gives every {} the same class", run.backend.name,
                                         task == Task::segmentation ? "pixel" : "sample");
    set.inconclusive_reasons[""] = text;
    // A few samples may well have the same class by chance.
    constexpr size_t fewest_samples_to_warn = 20;
    if (samples >= fewest_samples_to_warn) notes.push_back(text + ". Check the preprocessing with --dump-inputs.");
  }
  if (is_first_ && classes_seen_.size() > 1) {
    if (const std::string note = chance_note(run.backend.name, run.confusion, samples); !note.empty())
      notes.push_back(note);
  }
  if (2 * samples < plan_.dataset.items.size()) set.inconclusive_reasons[""] = mostly_unread;
  return set;
}

EvalAccumulator::EvalAccumulator(const Plan& plan, size_t backends, double max_drop, EvalResult& result)
    : dataset_(plan.dataset), result_(result), is_active_(backends, true) {
  result.task = task_names[static_cast<size_t>(dataset_.task)];
  result.has_labels = dataset_.has_labels;
  result.protocol = dataset_.task == Task::lidar && dataset_.has_labels ? "kitti" : result.task;
  for (size_t i = 0; i < backends; ++i) tallies_.push_back(make_tally(plan, max_drop));
}

void EvalAccumulator::add(size_t index, const std::vector<Prediction>& predictions) {
  for (size_t i = 0; i < tallies_.size(); ++i) {
    if (is_active_[i]) tallies_[i]->add(index, predictions[i], i == 0 ? nullptr : &predictions.front().tensor);
  }
  if (takes_text_or_sound(dataset_.task)) count_warnings(text_warnings_, predictions.front(), dataset_.items[index]);
  ++result_.samples;
}

std::vector<ScoredSet> EvalAccumulator::finish(const std::vector<EvaluatedBackend>& backends, bool is_paired) {
  if (result_.samples == 0) fail_input("no sample could be read. The first: {}", result_.skipped.front().reason);
  for (const auto& [warning, seen] : text_warnings_)
    result_.notes.push_back(fmt::format("{} {}. The first is {}.", counted(seen.first, "text"), warning, seen.second));
  std::vector<ScoredSet> sets;
  result_.metric = tallies_.front()->usual_metric();
  for (size_t i = 0; i < tallies_.size(); ++i) {
    if (!is_active_[i]) continue;
    if (i > 0) tallies_[i]->follow(*tallies_.front());
    BackendRun& run = result_.runs.emplace_back(backends[i].report);
    sets.push_back(tallies_[i]->finish(run, is_paired || std::ranges::count(is_active_, true) > 1, result_.notes));
    std::ranges::stable_sort(run.flips, {}, &Flip::agreement);
    if (2 * result_.samples < dataset_.items.size()) sets.back().inconclusive_reasons[""] = mostly_unread;
    if (!backends[i].note.empty()) result_.notes.push_back(backends[i].note);
  }
  for (const std::string& name : text_costs) {
    if (takes_text_or_sound(dataset_.task) && sets.front().scores.metrics.contains(name))
      result_.lower_is_better.push_back(name);
  }
  return sets;
}

}  // namespace twinrun
