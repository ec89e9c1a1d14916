// Calibration measures the values of a model's tensors on real samples, and chooses the range that int8 covers.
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

// A Calibrator collects a histogram for each tensor, and derives the ranges from them. The constructor's arguments must
// outlive it.
class Calibrator {
 public:
  Calibrator(const QuantizeOptions& options, const Plan& plan, const Feeder& feeder)
      : options_(options), plan_(plan), feeder_(feeder) {}

  // `fast_side` is the same graph as `mixed`, on the back end that exposes its inner tensors. Only as many of the
  // samples are used as the options allow, taken from the front.
  Calibration calibrate(MixedPrecisionModel mixed, const ModelOnBackend& fast_side, std::vector<size_t> samples,
                        std::vector<std::string>& notes);

 private:
  void collect_histograms(const ModelOnBackend& fast_side, const std::set<std::string>& tensors,
                          const std::vector<size_t>& samples);
  Calibration calibration_by(CalibrationMethod method, int weight_bits, size_t samples) const;
  // Tries 7-bit weights and the other methods, unless the options fix them, and keeps whatever gives the smallest
  // output error on the user's back end.
  void try_alternatives(MixedPrecisionModel& mixed, CalibrationMethod first_method,
                        const std::vector<size_t>& samples) const;

  const QuantizeOptions& options_;
  const Plan& plan_;
  const Feeder& feeder_;
  std::set<std::string> quantized_;
  std::map<std::string, Histogram> histograms_;
};

}  // namespace twinrun
