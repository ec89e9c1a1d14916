// What values a model's tensors take on real samples, and what range int8 should cover.
#pragma once

#include "evaluation/preprocess/feeds.h"
#include "metrics/histogram.h"
#include "quantization/mixed_precision.h"
#include "twinrun/quantize.h"

namespace twinrun {

enum class CalibrationMethod { mse, minmax, percentile, entropy };
inline const std::vector<std::string> calibration_method_names = {"mse", "minmax", "percentile", "entropy"};

// The name must be one of calibration_method_names.
CalibrationMethod calibration_method_named(const std::string& name);

// Whether the user set the method, the percentile or the weights' bits.
bool has_calibration_options(const QuantizeOptions& options);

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
  Calibration calibration_by(CalibrationMethod method, int weight_bits, size_t samples) const;
  // Whatever the options leave open is tried on the subject's own back end.
  void try_alternatives(MixedPrecisionModel& mixed, CalibrationMethod first_method,
                        const std::vector<size_t>& samples) const;

  const QuantizeOptions& options_;
  const Plan& plan_;
  const Feeder& feeder_;
  std::set<std::string> quantized_;
  std::map<std::string, Histogram> histograms_;
};

}  // namespace twinrun
