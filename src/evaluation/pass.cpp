#include "evaluation/pass.h"

#include <algorithm>
#include <chrono>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/shard.h"
#include "evaluation/shards.h"

namespace twinrun {
namespace {

std::vector<EvaluatedBackend> evaluated_backends(const std::vector<Predictor>& predictors) {
  std::vector<EvaluatedBackend> backends;
  for (const Predictor& predictor : predictors)
    backends.push_back({predictor.runner().report(), lowered_precision_note(predictor.runner())});
  return backends;
}

// A Pass feeds the samples to all predictors, chunk by chunk, and hands on their predictions.
class Pass {
 public:
  // With a writer, the predictions go there and are not scored.
  Pass(const Plan& plan, std::vector<Predictor>& predictors, const PassOptions& options, EvalResult& result,
       ShardWriter* writer = nullptr)
      : plan_(plan),
        predictors_(predictors),
        options_(options),
        result_(result),
        writer_(writer),
        accumulator_(plan, predictors.size(), result) {}

  void run(const Preparer& preparer) {
    const auto start = std::chrono::steady_clock::now();
    const size_t size = chunk_size(plan_.dataset, predictors_);
    const std::vector<Chunk> chunks = in_chunks(options_.samples, size);
    std::vector<Chunk> to_prepare;
    std::vector<bool> is_saved;
    for (const Chunk& chunk : chunks) {
      const bool is_dumped = options_.dump != nullptr && chunk.front() < InputDump::most_samples;
      if (!is_saved.emplace_back(options_.store != nullptr && !is_dumped && options_.store->has(chunk)))
        to_prepare.push_back(chunk);
    }
    Prefetch prefetch(preparer, std::move(to_prepare), fast_paths(size));
    for (size_t i = 0; i < chunks.size();) {
      report_progress(options_.progress, "Evaluating", result_.samples + result_.skipped.size(),
                      options_.samples.size());
      if (is_saved[i]) {
        add_saved(chunks[i++]);
      } else {
        const std::vector<Prepared> samples = prefetch.next();
        add_new(samples);
        i += (samples.size() + size - 1) / size;
      }
    }
    result_.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<ScoredSet> finish() { return accumulator_.finish(evaluated_backends(predictors_)); }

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
    const bool may_map = options_.dump == nullptr && std::ranges::all_of(predictors_, passes_on);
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

  void add_sample(size_t index, const std::vector<Prediction>& predictions) {
    if (writer_ == nullptr) return accumulator_.add(index, predictions);
    writer_->add(index, predictions);
    ++result_.samples;
  }

  void add_saved(const Chunk& chunk) {
    for (const size_t index : chunk) {
      std::vector<Prediction> predictions;
      for (size_t i = 0; i < predictors_.size(); ++i) predictions.push_back(options_.store->load(i, index));
      add_sample(index, predictions);
      ++result_.resumed;
    }
  }

  std::vector<std::vector<Prediction>> predict(const std::vector<Prepared>& chunk) {
    std::vector<std::future<std::vector<Prediction>>> running(predictors_.size());
    for (size_t i = predictors_.size(); i-- > 0;) {
      if (!accumulator_.is_active(i)) continue;
      running[i] = std::async(i == 0 ? std::launch::deferred : std::launch::async, [&, i] {
        return predictors_[i].predict(chunk, [&](size_t index, const Tensors& inputs) {
          if (options_.dump != nullptr && index < InputDump::most_samples) options_.dump->add(i, inputs);
        });
      });
    }
    std::vector<std::vector<Prediction>> predictions(predictors_.size());
    for (size_t i = 0; i < running.size(); ++i) {
      try {
        if (accumulator_.is_active(i)) predictions[i] = running[i].get();
      } catch (const Error& error) {
        check_data_is_unchanged();
        if (writer_ != nullptr) throw;
        keep_or_throw(error, i, predictors_[i].runner().side().label, result_.failures);
        accumulator_.drop(i);
      }
      predictions[i].resize(chunk.size());
    }
    return predictions;
  }

  void add_new(const std::vector<Prepared>& chunk) {
    auto by_backend = predict(chunk);
    std::vector<Prediction> predictions;
    for (size_t place = 0; place < chunk.size(); ++place) {
      const Prepared& sample = chunk[place];
      if (!sample.problem.empty()) {
        result_.skipped.push_back({plan_.dataset.items[sample.index].name, sample.problem});
        if (writer_ != nullptr) writer_->skip(sample.index, sample.problem);
        continue;
      }
      predictions.clear();
      for (size_t i = 0; i < by_backend.size(); ++i) {
        predictions.push_back(std::move(by_backend[i][place]));
        if (options_.store != nullptr && accumulator_.is_active(i))
          options_.store->save(i, sample.index, predictions.back());
      }
      add_sample(sample.index, predictions);
    }
  }

  const Plan& plan_;
  std::vector<Predictor>& predictors_;
  const PassOptions& options_;
  EvalResult& result_;
  ShardWriter* writer_;
  EvalAccumulator accumulator_;
  std::string data_stamp_ = stamp_of(plan_.recipe.data);
};

}  // namespace

void keep_or_throw(const Error& error, size_t backend, const std::string& label, std::vector<Failure>& failures) {
  if (backend == 0 || error.failure().kind == ErrorKind::input) throw error;
  failures.push_back(error.failure());
  if (failures.back().backend.empty()) failures.back().backend = label;
}

std::string lowered_precision_note(const Runner& runner) {
  if (!runner.lowered_precision() || runner.side().spec.option("precision")) return "";
  return fmt::format("{} computes in {} by its own choice.", runner.side().label,
                     to_string(*runner.lowered_precision()));
}

std::vector<Predictor> load_predictors(const Plan& plan, const std::vector<ModelOnBackend>& sides,
                                       const Settings& settings, std::vector<Failure>& failures) {
  // A single runtime may take all cores only for arrays. With pictures, decoding needs the other cores.
  const bool is_alone = sides.size() == 1 && !plan.dataset.arrays.empty();
  std::vector<std::future<std::shared_ptr<Runner>>> loading;
  for (const ModelOnBackend& side : sides)
    loading.push_back(std::async(
        std::launch::async, [&side, is_alone] { return std::make_shared<Runner>(is_alone ? side.alone() : side); }));
  const std::string& function = plan.recipe.decode_function;
  const auto decode = function.empty() ? nullptr : std::make_shared<PythonFunction>(function, "decode", settings);
  std::vector<std::shared_ptr<Runner>> runners;
  for (size_t i = 0; i < sides.size(); ++i) {
    try {
      runners.push_back(loading[i].get());
    } catch (const Error& error) {
      keep_or_throw(error, i, sides[i].label, failures);
    }
  }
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

std::vector<ScoredSet> run_pass(const Plan& plan, const Preparer& preparer, std::vector<Predictor>& predictors,
                                const PassOptions& options, EvalResult& result) {
  Pass pass(plan, predictors, options, result);
  pass.run(preparer);
  return pass.finish();
}

void run_shard(const Plan& plan, const Preparer& preparer, std::vector<Predictor>& predictors, PassOptions options,
               const EvalOptions& eval_options, EvalResult& result) {
  if (!result.failures.empty()) throw Error(result.failures.front());
  // Shards get whole chunks, so that each sample is in the same batch as in a run without shards.
  const size_t chunk = chunk_size(plan.dataset, predictors);
  std::erase_if(options.samples, [&](size_t index) { return !belongs_to_shard(eval_options.shard, index / chunk); });
  ShardWriter writer;
  Pass(plan, predictors, options, result, &writer).run(preparer);
  writer.finish(result, plan, eval_options, evaluated_backends(predictors), chunk);
}

}  // namespace twinrun
