// The bench job, which measures how fast models run on several back ends.
#pragma once

#include "twinrun/bench_result.h"
#include "twinrun/eval.h"

namespace twinrun {

struct BenchOptions {
  std::vector<std::filesystem::path> models;
  std::vector<std::string> backends;
  InputOptions inputs;           // The first sample is timed.
  std::filesystem::path config;  // An eval configuration, whose first sample is used instead.
  LevelFiles levels;

  std::vector<size_t> batches;  // Sizes of the first axis. Each is timed with each number in `threads`.
  std::vector<size_t> threads;
  size_t in_flight = 1;
  std::optional<size_t> iterations;
  std::optional<size_t> warmup;
  double time_limit_s = 10;  // The longest that one entry is timed.
  bool profile = false;

  bool check = true;
  // The precision that later entries are allowed when `check` compares their outputs with the first entry's.
  std::optional<Precision> precision;
  std::filesystem::path baseline;
  std::optional<double> max_slowdown;  // Relative to the baseline. The default is 0.1, which allows 10% longer.
  Settings settings;

  // With prompts, a run is the generation of `steps` tokens after one of them.
  std::filesystem::path prompts;
  std::optional<size_t> steps;  // 32 if absent.
};

BenchResult bench(const BenchOptions& options);

}  // namespace twinrun
