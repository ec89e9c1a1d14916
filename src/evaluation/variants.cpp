#include "evaluation/variants.h"

#include <algorithm>
#include <cmath>

#include "core/median.h"
#include "core/progress.h"
#include "model/folder.h"

namespace twinrun {
namespace {

constexpr size_t most_timed_chunks = 16;
constexpr size_t timed_rounds = 3;
constexpr double most_seconds_of_turn = 1;

class OneBackend : public Roster {
 public:
  explicit OneBackend(size_t backend) : backend_(backend) {}
  bool is_active(size_t backend) const override { return backend == backend_; }
  void drop(size_t /*backend*/, const Error& error) override { throw error; }

 private:
  size_t backend_;
};

// The seconds for each sample. The first turn sets `chunks` to those that fit its time, so that all get the same.
double take_turn(PredictionSource& source, size_t backend, std::vector<Chunk>& chunks, bool is_first) {
  double& busy_s = *source.runners()[backend]->side().busy_s;
  OneBackend alone(backend);
  size_t all = 0;
  for (const Chunk& chunk : chunks) all += chunk.size();
  source.start(chunks, nullptr);
  busy_s = 0;
  size_t done = 0;
  while (done < all && (!is_first || busy_s <= most_seconds_of_turn)) done += source.next(alone).size();
  chunks.resize((done + source.chunk_size() - 1) / source.chunk_size());
  return busy_s / static_cast<double>(done);
}

uint64_t bytes_of(const ModelOnBackend& side) {
  std::vector<fs::path> files = side.files();
  for (const fs::path& part : parts_beside(side.model)) std::ranges::copy(model_files(part), std::back_inserter(files));
  uint64_t bytes = 0;
  for (const fs::path& file : files) bytes += fs::exists(file) ? fs::file_size(file) : 0;
  return bytes;
}

// The interval of a value is that of its difference from zero.
Interval interval_of(const Scorer& scorer, const std::string& metric, size_t samples, const EvalOptions& options) {
  const auto place = std::ranges::find(scorer.names, metric);
  if (place == scorer.names.end()) return {NAN, NAN};
  const Scorer zero{{metric}, [](Weights) { return std::vector{0.0}; }};
  return paired_intervals({zero, scorer}, samples, options.contrast.bootstrap, options.settings.seed)
      .front()[static_cast<size_t>(place - scorer.names.begin())];
}

}  // namespace

std::vector<ModelOnBackend> with_variants(const ModelOnBackend& side) {
  const std::vector<fs::path> files = variants_of(side.model);
  if (files.size() == 1) return {side};
  std::vector<ModelOnBackend> sides;
  for (const fs::path& file : files) {
    ModelOnBackend& variant = sides.emplace_back(file == side.model ? side : side.with_part(file));
    variant.label = file.stem();
    variant.busy_s = std::make_shared<double>();
  }
  return sides;
}

void measure_variants(PredictionSource& source, const std::vector<size_t>& samples, const std::vector<ScoredSet>& sets,
                      const EvalOptions& options, EvalResult& result) {
  const std::vector<const Runner*> runners = source.runners();
  if (!runners.front()->side().busy_s || samples.empty()) return;
  report_progress(options.settings.progress, "Timing");
  // A variant that has failed has no run.
  std::vector<size_t> backends;
  for (const BackendRun& run : result.runs) {
    const auto label = [](const Runner* runner) { return runner->side().label; };
    backends.push_back(static_cast<size_t>(std::ranges::find(runners, run.backend.name, label) - runners.begin()));
  }
  std::vector<Chunk> chunks = in_chunks(samples, source.chunk_size());
  chunks.resize(std::min(chunks.size(), most_timed_chunks));
  std::vector<std::vector<double>> seconds(backends.size());
  for (size_t round = 0; round < timed_rounds; ++round) {
    for (size_t i = 0; i < backends.size(); ++i)
      seconds[i].push_back(take_turn(source, backends[i], chunks, round == 0 && i == 0));
  }
  const std::string& metric = options.contrast.metric.empty() ? result.metric : options.contrast.metric;
  for (size_t i = 0; i < backends.size(); ++i) {
    const auto [low, high] = interval_of(sets[i].scorer, metric, result.samples, options);
    result.runs[i].variant = {bytes_of(runners[backends[i]]->side()), 1000 * median(seconds[i]), low, high};
  }
}

}  // namespace twinrun
