// The quantize job, which converts as much of an ONNX model to int8 or fp16 as its accuracy allows.
#pragma once

#include "twinrun/eval.h"
#include "twinrun/quantize_result.h"

namespace twinrun {

struct QuantizeOptions {
  DatasetOptions dataset;
  std::filesystem::path output;
  std::optional<Precision> precision;  // int8 or fp16. If absent, the default in the levels file is used, or else int8.
  std::string backend;                 // Where accuracy and speed are measured. Empty: onnxruntime.
  Contrast contrast;                   // With max_drop, layers go back to float until the drop is within it.
  LevelFiles levels;

  std::string method;  // "minmax", "percentile", "mse" or "entropy". Empty: whichever harms the outputs least.
  std::optional<double> percentile;           // 99.99 if absent.
  std::optional<int> weight_bits;             // 7 or 8. Absent: whichever harms the outputs less.
  std::optional<size_t> calibration_samples;  // 300 if absent.
  std::filesystem::path save_statistics;
  std::filesystem::path save_levels;
  std::filesystem::path tensorrt_cache;
  Settings settings;
  std::string tensorrt_release;  // The one that is to read the cache, as in "8.6.2". Empty: that of the back end.
};

QuantizeResult quantize(const QuantizeOptions& options);

}  // namespace twinrun
