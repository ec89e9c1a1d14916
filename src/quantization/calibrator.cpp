#include "quantization/calibrator.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/parallel.h"
#include "core/progress.h"
#include "core/text.h"
#include "graph/cut.h"
#include "quantization/output_error.h"

namespace twinrun {
namespace {

constexpr size_t default_calibration_samples = 300;
constexpr double default_percentile = 99.99;
// The methods and the weights' bits are compared on this many bytes of inputs.
constexpr size_t method_choice_input_bytes = size_t{20} << 20;

// Every float32 activation needs a range for fp16, for TensorRT's cache, and for a statistics file, which must serve
// any later choice of levels.
std::set<std::string> all_activations(const graph::Model& model) {
  std::set<std::string> names = graph::quantized_tensors(model, {std::vector(model.nodes().size(), Precision::int8)});
  for (const std::string& tensor : graph::inner_tensors(model)) {
    if (model.port(tensor).dtype == DType::float32) names.insert(tensor);
  }
  return names;
}

std::array<double, 2> range_by(CalibrationMethod method, const Histogram& histogram, double percentile) {
  switch (method) {
    case CalibrationMethod::mse: return histogram.least_squares();
    case CalibrationMethod::percentile: return histogram.percentile(percentile);
    case CalibrationMethod::entropy: return histogram.least_divergence();
    case CalibrationMethod::minmax: break;
  }
  return histogram.extremes();
}

}  // namespace

CalibrationMethod calibration_method_named(const std::string& name) {
  return static_cast<CalibrationMethod>(std::ranges::find(calibration_method_names, name) -
                                        calibration_method_names.begin());
}

bool has_calibration_options(const QuantizeOptions& options) {
  return !options.method.empty() || options.weight_bits || options.percentile;
}

Calibration Calibrator::calibrate(MixedPrecisionModel mixed, const ModelOnBackend& fast_side,
                                  std::vector<size_t> samples, std::vector<std::string>& notes) {
  constexpr size_t fewest_samples = 32;
  const graph::Model& model = mixed.side.onnx();
  samples.resize(std::min(samples.size(),
                          std::max<size_t>(options_.calibration_samples.value_or(default_calibration_samples), 1)));
  quantized_ = graph::quantized_tensors(model, mixed.precision_plan());
  const bool needs_all = !options_.save_statistics.empty() || !options_.tensorrt_cache.empty() ||
                         mixed.choices.default_level == Precision::fp16;
  collect_histograms(fast_side, needs_all ? all_activations(model) : quantized_, samples);

  const CalibrationMethod method = !options_.method.empty() ? calibration_method_named(options_.method)
                                   : quantized_.empty()     ? CalibrationMethod::minmax
                                                            : CalibrationMethod::mse;
  mixed.calibration = calibration_by(method, options_.weight_bits.value_or(8), samples.size());
  if (!quantized_.empty()) try_alternatives(mixed, method, samples);
  if (samples.size() < fewest_samples)
    notes.push_back(fmt::format("The ranges come from only {}, and other samples may go beyond them. Give 100 or more.",
                                counted(samples.size(), "sample")));
  std::vector<std::string> constant;
  for (const std::string& tensor : quantized_) {
    if (const auto [min, max] = histograms_.at(tensor).extremes(); min == max) constant.push_back(tensor);
  }
  if (!constant.empty())
    notes.push_back(
        fmt::format("Only one value was seen in {}, so the range there is a guess.", quoted_list(constant)));
  return mixed.calibration;
}

void Calibrator::collect_histograms(const ModelOnBackend& fast_side, const std::set<std::string>& tensors,
                                    const std::vector<size_t>& samples) {
  const graph::Model& model = fast_side.onnx();
  std::vector<std::string> inner;
  std::ranges::copy_if(tensors, std::back_inserter(inner),
                       [&](const auto& tensor) { return model.producer(tensor).has_value(); });
  Runner runner(fast_side.with(graph::with_extra_outputs(model, inner)));
  size_t done = 0;
  feeder_.for_each(samples, [&](const Feed& feed) {
    report_progress(options_.settings.progress, "Calibrating", std::min(done, samples.size()), samples.size());
    done += feed.samples.size();
    Tensors values = feed.inputs;
    for (NamedTensor& named : runner.run(feed.inputs)) {
      if (tensors.contains(named.name) && model.producer(named.name)) values.push_back(std::move(named));
    }
    std::erase_if(values, [](const NamedTensor& named) { return named.tensor.dtype() != DType::float32; });
    for (const NamedTensor& named : values) histograms_.try_emplace(named.name);
    parallel_for(values.size(),
                 [&](size_t i) { histograms_.at(values[i].name).add(values[i].tensor.values<float>()); });
    for (const auto& [name, tensor] : values) {
      const bool is_input = !model.producer(name);
      if (histograms_.at(name).not_finite() == 0 || (!is_input && !quantized_.contains(name))) continue;
      fail_input("'{}' holds NaN or infinity for sample {}{}, so it has no range. {}", name,
                 plan_.dataset.items[feed.samples.front()].name,
                 feed.samples.size() > 1 ? " or another of its batch" : "",
                 is_input ? "Mend that sample, or take it out"
                          : "Check the preprocessing, or keep the layer that reads it in fp32 with --levels");
    }
  });
}

Calibration Calibrator::calibration_by(CalibrationMethod method, int weight_bits, size_t samples) const {
  Calibration calibration{
      .method = calibration_method_names[static_cast<size_t>(method)], .weight_bits = weight_bits, .samples = samples};
  for (const auto& [name, histogram] : histograms_) {
    const auto [min, max] = histogram.extremes();
    const auto [low, high] = range_by(method, histogram, options_.percentile.value_or(default_percentile));
    // The range is rounded to float32 as in the statistics file, so that reading that file back gives the same model.
    calibration.ranges[name] = {static_cast<float>(low), static_cast<float>(high), min, max};
  }
  return calibration;
}

void Calibrator::try_alternatives(MixedPrecisionModel& mixed, CalibrationMethod first_method,
                                  const std::vector<size_t>& samples) const {
  // Seven bits only cure an overflow of some CPUs. A symmetric model is made for a GPU, wherever it is measured.
  const bool tries_bits = !options_.weight_bits && !mixed.symmetric;
  if (!tries_bits && !options_.method.empty()) return;
  report_progress(options_.settings.progress, "Choosing ranges");
  const OutputErrorMeter meter(mixed.side, feeder_, samples, method_choice_input_bytes);
  double least = meter.error_of(mixed.model());
  const auto attempt = [&](CalibrationMethod method, int bits) {
    MixedPrecisionModel tried = mixed;
    tried.calibration = calibration_by(method, bits, samples.size());
    if (const double error = meter.error_of(tried.model()); error < least)
      std::tie(mixed, least) = std::pair(tried, error);
  };
  if (tries_bits) attempt(first_method, 7);
  if (!options_.method.empty()) return;
  for (const CalibrationMethod method :
       {CalibrationMethod::minmax, CalibrationMethod::percentile, CalibrationMethod::entropy})
    attempt(method, mixed.calibration.weight_bits);
}

}  // namespace twinrun
