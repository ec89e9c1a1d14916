#include "quantization/accuracy_evaluator.h"

#include <algorithm>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/random.h"
#include "core/text.h"
#include "evaluation/pass.h"
#include "evaluation/preprocess/prefetch.h"
#include "quantization/similarity.h"
#include "text/text_feeder.h"
#include "text/text_predictions.h"

namespace twinrun {

SampleSource::SampleSource(const Plan& given, const ModelOnBackend& side, const Settings& settings)
    : text(takes_text_or_sound(given.dataset.task) ? std::make_unique<TextTask>(given, std::vector{side}, settings)
                                                   : nullptr),
      plan(text ? text->plan() : given) {
  if (text) {
    feeder = std::make_unique<TextFeeder>(*text, side);
  } else {
    preparer = std::make_unique<Preparer>(plan, settings);
    feeder = std::make_unique<PreparedFeeder>(plan, *preparer, side.onnx().inputs(), side.model);
  }
}

AccuracyEvaluator::AccuracyEvaluator(const SampleSource& source, std::shared_ptr<Runner> runner, std::string metric,
                                     double max_drop, const Settings& settings)
    : plan_(source.plan),
      source_(source),
      feeder_(*source.feeder),
      float_runner_(std::move(runner)),
      metric_(std::move(metric)),
      max_drop_(max_drop),
      progress_(settings.progress),
      seed_(settings.seed),
      samples_(plan_.dataset.items.size()) {
  std::iota(samples_.begin(), samples_.end(), 0);
  if (!plan_.recipe.decode_function.empty())
    decode_ = std::make_shared<PythonFunction>(plan_.recipe.decode_function, "decode", settings);
  if (source.text) float_text_model_ = make_text_model(*source.text, float_runner_);
  if (metric_.empty() && !source.text)
    metric_ = plan_.dataset.has_labels || suits_task_metric() ? ScoreAccumulator(plan_).usual_metric() : cosine_metric;
  float_scorer_ = score(float_runner_);
  if (samples_.size() < plan_.dataset.items.size())
    notes_.push_back(
        fmt::format("{} could not be read.", counted(plan_.dataset.items.size() - samples_.size(), "sample")));
  split();
}

// A dataset's task defaults to classification, so the model may not be a classifier at all. Unless the configuration
// sets the task or the decoding, this checks that the output looks like class scores or a class index.
bool AccuracyEvaluator::suits_task_metric() {
  const Recipe& recipe = plan_.recipe;
  if (recipe.task || plan_.dataset.task != Task::classification || decode_ || !recipe.decoding.output.empty())
    return true;
  const Tensors outputs = float_runner_->run(feeder_.first(1).front());
  if (outputs.size() != 1) return false;
  const Shape& shape = outputs.front().tensor.shape();
  if (!is_float(outputs.front().tensor.dtype())) return shape.empty() || axis_view(shape, 0).inner == 1;
  return shape.size() >= 2 && shape[1] > 1 && axis_view(shape, 1).inner == 1;
}

Scorer AccuracyEvaluator::score(const std::shared_ptr<Runner>& runner) {
  if (metric_ == cosine_metric && plan_.dataset.task != Task::embedding) return score_cosine(*runner);
  return source_.text ? score_text(runner) : score_task(runner);
}

Scorer AccuracyEvaluator::score_text(const std::shared_ptr<Runner>& runner) {
  const bool is_float_model = runner == float_runner_;
  // The float model's logits are too large to keep, so it runs again for the metrics that need them.
  const bool needs_float = !plan_.dataset.has_labels || metric_ == agreement_metric || metric_ == "kl";
  std::vector<LoadedTextModel> models;
  if (is_float_model || needs_float) models.push_back({float_runner_, float_text_model_});
  if (!is_float_model) models.push_back({runner, make_text_model(*source_.text, runner)});
  EvalResult pass;
  const PassScores scores =
      run_pass(plan_, *text_predictions(*source_.text, std::move(models)),
               {.samples = samples_, .progress = progress_, .max_drop = max_drop_, .is_paired = true}, pass);
  if (!pass.failures.empty()) throw Error(pass.failures.front());
  if (!is_float_model && scores.samples != samples_)
    fail_input("the samples of {} were read once, and now are not", plan_.recipe.data.string());
  if (is_float_model) {
    if (metric_.empty()) metric_ = pass.metric;
    direction_ = direction_of(metric_, pass.lower_is_better);
    samples_ = scores.samples;
    notes_ = pass.notes;
  }
  return chosen_metric_of(scores.sets.back(), is_float_model);
}

Scorer AccuracyEvaluator::score_task(const std::shared_ptr<Runner>& runner) {
  const bool is_float_model = runner == float_runner_;
  const bool by_agreement = metric_ == agreement_metric;
  std::vector<Predictor> predictors = {Predictor(plan_, runner, nullptr, decode_)};
  const std::vector<Chunk> chunks = in_chunks(samples_, chunk_size(plan_.dataset, predictors));
  Prefetch prefetch(*source_.preparer, chunks);
  ScoreAccumulator accumulator(plan_);
  std::vector<size_t> scored;
  for (size_t i = 0; i < chunks.size(); ++i) {
    report_progress(progress_, is_float_model ? "Scoring the float model" : "Scoring", scored.size(), samples_.size());
    const std::vector<Prepared> chunk = prefetch.next();
    const std::vector<Prediction> predictions = predictors.front().predict(chunk);
    for (size_t place = 0; place < chunk.size(); ++place) {
      if (!chunk[place].problem.empty() && !is_float_model)
        fail_input("a sample was read once, and now: {}", chunk[place].problem);
      if (!chunk[place].problem.empty()) continue;
      if (is_float_model && by_agreement) float_predictions_.push_back(copy(predictions[place].tensor));
      accumulator.add(chunk[place].index, predictions[place],
                      by_agreement && !is_float_model ? &float_predictions_[scored.size()] : nullptr);
      scored.push_back(chunk[place].index);
    }
  }
  if (scored.empty()) fail_input("no sample of {} could be read", plan_.recipe.data.string());
  samples_ = scored;
  BackendRun run{runner->report()};
  std::vector<std::string> notes;
  return chosen_metric_of(accumulator.finish(run, by_agreement, is_float_model ? notes_ : notes), is_float_model);
}

Scorer AccuracyEvaluator::chosen_metric_of(const ScoredSet& set, bool is_float_model) {
  const auto place = static_cast<size_t>(std::ranges::find(set.scorer.names, metric_) - set.scorer.names.begin());
  if (place == set.scorer.names.size())
    fail_input("the metric is '{}'; there are {}, and 'agreement' and 'cosine' against the float model", metric_,
               quoted_list(set.scorer.names));
  if (is_float_model) inconclusive_reason_ = why_inconclusive(set, metric_);
  return {{metric_},
          [values = set.scorer.values, place](Weights weights) { return std::vector{values(weights)[place]}; }};
}

Scorer AccuracyEvaluator::score_cosine(Runner& runner) {
  const bool is_float_model = &runner == float_runner_.get();
  Similarity similarity;
  size_t done = 0;
  feeder_.for_each(samples_, [&](const Feed& feed) {
    report_progress(progress_, "Scoring", std::min(std::exchange(done, done + feed.samples.size()), samples_.size()),
                    samples_.size());
    const Tensors before = float_runner_->run(feed.inputs);
    similarity.add(feed.samples, before, is_float_model ? before : runner.run(feed.inputs));
  });
  if (done == 0 || (!is_float_model && similarity.samples() != samples_))
    fail_input("the samples of {} could not be read", plan_.recipe.data.string());
  samples_ = similarity.samples();
  if (!similarity.is_informative()) inconclusive_reason_ = "the float model's outputs are constant";
  if (2 * samples_.size() < plan_.dataset.items.size()) inconclusive_reason_ = "most samples could not be read";
  return similarity.scorer();
}

Outcome AccuracyEvaluator::outcome(const Scorer& after, const Subset& subset, size_t draws) const {
  std::vector<size_t> places;
  for (size_t i = 0; i < subset.size(); ++i) {
    if (subset[i] > 0) places.push_back(i);
  }
  const auto within = [&](const Scorer& whole) {
    return Scorer{whole.names, [&places, &whole, size = subset.size()](Weights drawn) {
                    std::vector<uint32_t> weights(size);
                    for (size_t i = 0; i < places.size(); ++i) weights[places[i]] = drawn[i];
                    return whole.values(weights);
                  }};
  };
  const Interval interval =
      paired_intervals({within(after), within(float_scorer_)}, places.size(), draws, seed_).front().front();
  Outcome outcome{places.size(), float_scorer_.values(subset).front(), after.values(subset).front()};
  const auto loss = [&](double fall) { return direction_.loss(-fall, outcome.before); };
  outcome.drop = {loss(outcome.before - outcome.after), loss(interval.low), loss(interval.high)};
  if (direction_.is_lower_better) std::swap(outcome.drop.low, outcome.drop.high);
  return outcome;
}

void AccuracyEvaluator::split() {
  constexpr size_t fewest_to_split = 20;
  constexpr size_t held_out_one_in = 4;
  std::vector<size_t> places(samples_.size());
  std::iota(places.begin(), places.end(), 0);
  Random random(seed_);
  for (size_t i = places.size(); i > 1; --i) std::swap(places[i - 1], places[random.next() % i]);
  if (places.size() >= fewest_to_split) places.resize(places.size() - places.size() / held_out_one_in);
  search_subset_.resize(samples_.size());
  for (const size_t place : places) {
    search_subset_[place] = 1;
    search_samples_.push_back(samples_[place]);
  }
}

AccuracyEvaluator::Subset AccuracyEvaluator::all() const {
  Subset subset(samples_.size(), 1);
  return subset;
}

AccuracyEvaluator::Subset AccuracyEvaluator::held_out_subset() const {
  Subset subset = search_subset_;
  for (uint32_t& weight : subset) weight = 1 - weight;
  return subset;
}

}  // namespace twinrun
