#include "evaluation/pass.h"

#include <algorithm>
#include <chrono>

#include <fmt/format.h>

#include "core/progress.h"
#include "data/shard.h"
#include "evaluation/shards.h"

namespace twinrun {
namespace {

// Empty unless the runtime lowered the precision by itself.
std::string lowered_precision_note(const Runner& runner) {
  if (!runner.lowered_precision() || runner.side().spec.option("precision")) return "";
  return fmt::format("{} computes in {} by its own choice.", runner.side().label,
                     to_string(*runner.lowered_precision()));
}

std::vector<EvaluatedBackend> evaluated_backends(const PredictionSource& source) {
  std::vector<EvaluatedBackend> backends;
  for (const Runner* runner : source.runners()) backends.push_back({runner->report(), lowered_precision_note(*runner)});
  return backends;
}

// A EvalPass takes each sample's predictions from the store or from the source, and hands them on.
class EvalPass : public Roster {
 public:
  // With a writer, the predictions go there and are not scored.
  EvalPass(const Plan& plan, PredictionSource& source, const PassOptions& options, EvalResult& result,
           ShardWriter* writer = nullptr)
      : plan_(plan),
        source_(source),
        runners_(source.runners()),
        options_(options),
        result_(result),
        writer_(writer),
        accumulator_(plan, runners_.size(), options.max_drop, result) {}

  void run() {
    const auto start = std::chrono::steady_clock::now();
    const size_t size = source_.chunk_size();
    const std::vector<Chunk> chunks = in_chunks(options_.samples, size);
    std::vector<Chunk> to_predict;
    std::vector<bool> is_saved;
    for (const Chunk& chunk : chunks) {
      const bool is_dumped = options_.dump != nullptr && chunk.front() < InputDump::most_samples;
      if (!is_saved.emplace_back(options_.store != nullptr && !is_dumped && options_.store->has(chunk)))
        to_predict.push_back(chunk);
    }
    source_.start(std::move(to_predict), options_.dump);
    for (size_t i = 0; i < chunks.size();) {
      report_progress(options_.progress, "Evaluating", result_.samples + result_.skipped.size(),
                      options_.samples.size());
      if (is_saved[i]) {
        add_saved(chunks[i++]);
      } else {
        const std::vector<PredictedSample> samples = source_.next(*this);
        for (const PredictedSample& sample : samples) add_new(sample);
        i += (samples.size() + size - 1) / size;
      }
    }
    result_.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  PassScores finish() {
    return {accumulator_.finish(evaluated_backends(source_), options_.is_paired), std::move(scored_)};
  }

  bool is_active(size_t backend) const override { return accumulator_.is_active(backend); }

  void drop(size_t backend, const Error& error) override {
    if (writer_ != nullptr) throw error;
    keep_or_throw(error, backend, runners_[backend]->side().label, result_.failures);
    accumulator_.drop(backend);
  }

 private:
  void add_sample(size_t index, const std::vector<Prediction>& predictions) {
    scored_.push_back(index);
    if (writer_ == nullptr) return accumulator_.add(index, predictions);
    writer_->add(index, predictions);
    ++result_.samples;
  }

  void add_saved(const Chunk& chunk) {
    for (const size_t index : chunk) {
      std::vector<Prediction> predictions;
      for (size_t i = 0; i < runners_.size(); ++i) predictions.push_back(options_.store->load(i, index));
      add_sample(index, predictions);
      ++result_.resumed;
    }
  }

  void add_new(const PredictedSample& sample) {
    if (!sample.problem.empty()) {
      result_.skipped.push_back({plan_.dataset.items[sample.index].name, sample.problem});
      if (writer_ != nullptr) writer_->skip(sample.index, sample.problem);
      return;
    }
    for (size_t i = 0; options_.store != nullptr && i < runners_.size(); ++i) {
      if (is_active(i)) options_.store->save(i, sample.index, sample.predictions[i]);
    }
    add_sample(sample.index, sample.predictions);
  }

  const Plan& plan_;
  PredictionSource& source_;
  std::vector<const Runner*> runners_;
  const PassOptions& options_;
  EvalResult& result_;
  ShardWriter* writer_;
  EvalAccumulator accumulator_;
  std::vector<size_t> scored_;
};

}  // namespace

PassScores run_pass(const Plan& plan, PredictionSource& source, const PassOptions& options, EvalResult& result) {
  EvalPass pass(plan, source, options, result);
  pass.run();
  return pass.finish();
}

void run_shard(const Plan& plan, PredictionSource& source, PassOptions options, const EvalOptions& eval_options,
               EvalResult& result) {
  if (!result.failures.empty()) throw Error(result.failures.front());
  // Shards get whole chunks, so that each sample is in the same batch as in a run without shards.
  const size_t chunk = source.chunk_size();
  std::erase_if(options.samples, [&](size_t index) { return !belongs_to_shard(eval_options.shard, index / chunk); });
  ShardWriter writer;
  EvalPass(plan, source, options, result, &writer).run();
  writer.finish(result, plan, eval_options, evaluated_backends(source), chunk);
}

}  // namespace twinrun
