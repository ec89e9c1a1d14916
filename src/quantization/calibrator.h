// What values a model's tensors take on real samples, and what range int8 should cover.
#pragma once

#include "evaluation/preprocess/feeds.h"
#include "metrics/histogram.h"
#include "quantization/mixed_precision.h"
#include "twinrun/quantize.h"

namespace twinrun {

inline const std::vector<std::string> calibration_methods = {"mse", "minmax", "percentile", "entropy"};

// It holds on to its arguments.
class Calibrator {
 public:
  Calibrator(const QuantizeOptions& options, const Plan& plan, const Feeder& feeder)
      : options_(options), plan_(plan), feeder_(feeder) {}

  // `watcher` has the subject's graph, and shows its inner tensors. The first of the samples are used.
  Calibration calibrate(MixedPrecisionModel mixed, const ModelOnBackend& fast_side, std::vector<size_t> samples,
                        std::vector<std::string>& notes);

 private:
  void collect_histograms(const ModelOnBackend& fast_side, const std::set<std::string>& tensors,
                          const std::vector<size_t>& samples);
  graph::Ranges ranges_by(const std::string& method) const;
  // Whatever the options leave open is tried on the subject's own back end.
  void choose(MixedPrecisionModel& mixed, const std::vector<size_t>& samples) const;

  const QuantizeOptions& options_;
  const Plan& plan_;
  const Feeder& feeder_;
  std::set<std::string> quantized_;
  std::map<std::string, Histogram> histograms_;
};

}  // namespace twinrun
