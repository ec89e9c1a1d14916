#include "evaluation/prepared_predictions.h"

#include <algorithm>
#include <future>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

std::vector<Predictor> load_predictors(const Plan& plan, std::vector<ModelOnBackend> sides, const Settings& settings,
                                       std::vector<Failure>& failures) {
  // A single runtime may take all cores only for arrays. With pictures, decoding needs the other cores.
  if (sides.size() == 1 && !plan.dataset.arrays.empty()) sides.front() = sides.front().alone();
  const std::string& function = plan.recipe.decode_function;
  auto decoding = std::async(std::launch::async, [&] {
    return function.empty() ? nullptr : std::make_shared<PythonFunction>(function, "decode", settings);
  });
  std::vector<std::shared_ptr<Runner>> runners(sides.size());
  load_each(sides, failures, [&](size_t side, std::shared_ptr<Runner> runner) { runners[side] = std::move(runner); });
  std::erase(runners, nullptr);
  const auto decode = decoding.get();
  const auto sibling =
      std::ranges::find_if(runners, [](const auto& runner) { return runner->signature().has_value(); });
  for (const auto& fill : plan.recipe.fills) {
    const auto may_take = [&](const auto& runner) {
      return !runner->signature() || std::ranges::count(runner->signature()->ports, fill.first, &Port::name) > 0;
    };
    if (std::ranges::none_of(runners, may_take))
      fail_input("`fill` has '{}', and the inputs are {}", fill.first,
                 quoted_list(names_of(runners.front()->signature()->ports)));
  }
  std::vector<Predictor> predictors;
  for (const auto& runner : runners)
    predictors.emplace_back(plan, runner, sibling == runners.end() ? nullptr : sibling->get(), decode);
  return predictors;
}

class PreparedPredictions : public PredictionSource {
 public:
  PreparedPredictions(const Plan& plan, const std::vector<ModelOnBackend>& sides, const Settings& settings,
                      std::vector<Failure>& failures)
      : plan_(plan), preparer_(plan, settings), predictors_(load_predictors(plan, sides, settings, failures)) {}

  std::vector<const Runner*> runners() const override {
    std::vector<const Runner*> all;
    for (const Predictor& predictor : predictors_) all.push_back(&predictor.runner());
    return all;
  }

  size_t chunk_size() const override { return twinrun::chunk_size(plan_.dataset, predictors_); }

  void start(std::vector<Chunk> chunks, InputDump* dump) override {
    dump_ = dump;
    prefetch_.emplace(preparer_, std::move(chunks), fast_paths(chunk_size()));
  }

  std::vector<PredictedSample> next(Roster& roster) override {
    const std::vector<Prepared> chunk = prefetch_->next();
    auto by_backend = predict(chunk, roster);
    std::vector<PredictedSample> samples;
    samples.reserve(chunk.size());
    for (size_t place = 0; place < chunk.size(); ++place) {
      PredictedSample& sample = samples.emplace_back(chunk[place].index, chunk[place].problem);
      for (std::vector<Prediction>& own : by_backend) sample.predictions.push_back(std::move(own[place]));
    }
    return samples;
  }

 private:
  ArrayFastPaths fast_paths(size_t chunk) const {
    if (plan_.dataset.arrays.empty()) return {};
    // Which chunks are joined depends on timing, so joining is allowed only if it cannot change any batch.
    const auto fills_batches = [&](const Predictor& each) { return chunk % each.batcher().samples_in_batch() == 0; };
    if (!std::ranges::all_of(predictors_, fills_batches)) return {};
    const auto passes_on = [&](const Predictor& each) {
      // Reading a mapped file that has shrunk raises SIGBUS, which must hit a worker and never this process.
      return each.runner().side().backend->capabilities().runs_in_worker && each.runner().signature() &&
             each.batcher().takes_as_stored(plan_.dataset.arrays.front());
    };
    const bool may_map = dump_ == nullptr && std::ranges::all_of(predictors_, passes_on);
    // Only whole chunks are mapped. A shorter last chunk may need padding, which would read it in this process.
    return {.join = true, .map_unit = may_map ? chunk : 0};
  }

  // A worker crashes if a file that it has mapped is truncated. This check keeps the runtime from being blamed for
  // that.
  void check_data_is_unchanged() const {
    if (!plan_.dataset.arrays.empty() && stamp_of(plan_.recipe.data) != data_stamp_)
      fail_input("{} changed while it was being read. Run it again once the file is written",
                 plan_.recipe.data.string());
  }

  std::vector<std::vector<Prediction>> predict(const std::vector<Prepared>& chunk, Roster& roster) {
    std::vector<std::future<std::vector<Prediction>>> running(predictors_.size());
    for (size_t i = predictors_.size(); i-- > 0;) {
      if (!roster.is_active(i)) continue;
      running[i] = std::async(i == 0 ? std::launch::deferred : std::launch::async, [&, i] {
        return predictors_[i].predict(chunk, [&](size_t index, const Tensors& inputs) {
          if (dump_ != nullptr && index < InputDump::most_samples) dump_->add(i, inputs);
        });
      });
    }
    std::vector<std::vector<Prediction>> predictions(predictors_.size());
    for (size_t i = 0; i < running.size(); ++i) {
      try {
        if (roster.is_active(i)) predictions[i] = running[i].get();
      } catch (const Error& error) {
        check_data_is_unchanged();
        roster.drop(i, error);
      }
      predictions[i].resize(chunk.size());
    }
    return predictions;
  }

  const Plan& plan_;
  Preparer preparer_;
  std::vector<Predictor> predictors_;
  InputDump* dump_ = nullptr;
  std::optional<Prefetch> prefetch_;
  std::string data_stamp_ = stamp_of(plan_.recipe.data);
};

}  // namespace

std::unique_ptr<PredictionSource> prepared_predictions(const Plan& plan, const std::vector<ModelOnBackend>& sides,
                                                       const Settings& settings, std::vector<Failure>& failures) {
  return std::make_unique<PreparedPredictions>(plan, sides, settings, failures);
}

}  // namespace twinrun
