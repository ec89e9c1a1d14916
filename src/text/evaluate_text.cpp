#include "text/evaluate_text.h"

#include <chrono>
#include <cmath>
#include <future>
#include <numeric>

#include <fmt/format.h>

#include "evaluation/pass.h"
#include "evaluation/scoring/conclusion.h"
#include "text/text_pass.h"

namespace twinrun {
namespace {

struct LoadedTextModel {
  std::shared_ptr<Runner> runner;
  std::unique_ptr<TextModel> model;
};

std::vector<LoadedTextModel> load_text_models(const TextTask& task, const std::vector<ModelOnBackend>& sides,
                                              std::vector<Failure>& failures) {
  const auto load = [&](const ModelOnBackend& side) {
    const auto runner = std::make_shared<Runner>(for_task(sides.size() == 1 ? side.alone() : side, task));
    return LoadedTextModel{runner, make_text_model(task, runner)};
  };
  std::vector<std::future<LoadedTextModel>> loading;
  for (const ModelOnBackend& side : sides) loading.push_back(std::async(std::launch::async, load, side));
  std::vector<LoadedTextModel> loaded;
  for (size_t i = 0; i < sides.size(); ++i) {
    try {
      loaded.push_back(loading[i].get());
    } catch (const Error& error) {
      keep_or_throw(error, i, sides[i].label, failures);
    }
  }
  return loaded;
}

// A model that sees the tokens that it is to predict has a splendid perplexity, and would pass any limit on the rise.
void doubt_lower_perplexity(EvalResult& result) {
  constexpr double lowest_share = 0.9;
  if (!result.verdict || result.metric != "perplexity") return;
  const Scores& first = result.results.front();
  for (const Scores& scores : result.results) {
    if (scores.metrics.at("perplexity") < lowest_share * first.metrics.at("perplexity"))
      return mark_inconclusive(
          result,
          fmt::format("the perplexity of {} is far below that of {}, as when a mask lets tokens see the future. "
                      "Put the original first, or gate --metric kl",
                      scores.name, first.name));
  }
}

// KL and cosine can only move one way, so the interval of mere rounding leaves out zero too.
void dismiss_rounding(EvalResult& result) {
  constexpr double rounding = 1e-6;
  for (Scores& scores : result.results) {
    for (Difference& change : scores.differences)
      change.significant =
          change.significant && std::abs(change.value) > rounding * std::max(1.0, scores.metrics.at(change.metric));
  }
}

}  // namespace

void evaluate_text(const TextTask& task, const std::vector<ModelOnBackend>& sides, const EvalOptions& options,
                   EvalResult& result) {
  const std::vector<LoadedTextModel> loaded = load_text_models(task, sides, result.failures);
  std::vector<PassedModel> models;
  std::vector<std::string> labels;
  for (const auto& [runner, model] : loaded) {
    models.push_back({model.get(), runner->report()});
    labels.push_back(runner->side().label);
    if (const std::string note = lowered_precision_note(*runner); !note.empty()) result.notes.push_back(note);
  }
  std::optional<InputDump> dump;
  TextPassOptions pass{.samples = std::vector<size_t>(task.plan().dataset.items.size()),
                       .max_drop = options.contrast.max_drop.value_or(0),
                       .progress = options.settings.progress};
  std::iota(pass.samples.begin(), pass.samples.end(), 0);
  if (!options.dump_inputs.empty()) pass.dump = &dump.emplace(options.dump_inputs, labels);
  const auto start = std::chrono::steady_clock::now();
  TextScores scores = run_text_pass(task, models, pass, result);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (dump) std::ranges::copy(dump->publish(), std::back_inserter(result.notes));
  conclude(result, std::move(scores.sets), task.plan(), options);
  doubt_lower_perplexity(result);
  dismiss_rounding(result);
}

}  // namespace twinrun
