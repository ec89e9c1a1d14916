// The eval job, which measures a model's accuracy on a dataset, on several back ends side by side.
#pragma once

#include "twinrun/eval_result.h"
#include "twinrun/score.h"

namespace twinrun {

// A model, its dataset and their processing. Any field that is set here overrides the configuration file.
struct DatasetOptions {
  std::filesystem::path config;  // twinrun's own YAML, or Accuracy Checker's.
  std::filesystem::path model;
  std::filesystem::path data;
  std::filesystem::path labels;
  std::vector<std::string> overrides;  // More YAML, as in "preset: imagenet". Its paths start from the working folder.
  bool skip_bad = false;

  // For Accuracy Checker's configurations. `model` may then be a folder.
  std::filesystem::path definitions;
  std::filesystem::path source;
  std::string entry;
};

// The calibration statistics and the precision of each layer, as docs/quantize.md describes them. If they are given to
// eval or bench, each ONNX model also runs quantized or converted to fp16 as the files say.
struct LevelFiles {
  std::filesystem::path statistics;
  std::filesystem::path levels;
  bool symmetric = false;
};

struct EvalOptions {
  DatasetOptions dataset;
  std::vector<std::string> backends;
  LevelFiles levels;
  Contrast contrast;
  std::optional<double> reference;  // A known value of the metric. No back end may be more than max_drop below it.
  std::filesystem::path out;        // Predictions are saved here, and an interrupted run goes on from them.
  std::filesystem::path dump_inputs;
  Settings settings;
  std::optional<Shard> shard;
};

EvalResult eval(const EvalOptions& options);

}  // namespace twinrun
