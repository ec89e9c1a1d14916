#include "quantization/calibrator.h"

#include <algorithm>

#include "core/fail.h"
#include "core/parallel.h"
#include "core/progress.h"
#include "core/text.h"
#include "graph/cut.h"
#include "quantization/output_error.h"

namespace twinrun {
namespace {

// For fp16, for TensorRT, and for a file of statistics that serves any levels.
std::set<std::string> all_activations(const graph::Model& model) {
  std::set<std::string> names = graph::quantized_tensors(model, {std::vector(model.nodes().size(), Precision::int8)});
  for (const std::string& tensor : graph::inner_tensors(model)) {
    if (model.port(tensor).dtype == DType::float32) names.insert(tensor);
  }
  return names;
}

}  // namespace

Calibration Calibrator::calibrate(MixedPrecisionModel mixed, const ModelOnBackend& fast_side,
                                  std::vector<size_t> samples, std::vector<std::string>& notes) {
  constexpr size_t fewest_samples = 32;
  const graph::Model& model = mixed.side.onnx();
  samples.resize(std::min(samples.size(), std::max<size_t>(options_.calibration_samples.value_or(300), 1)));
  quantized_ = graph::quantized_tensors(model, mixed.precision_plan());
  const bool needs_all = !options_.save_statistics.empty() || !options_.tensorrt_cache.empty() ||
                         mixed.choices.default_level == Precision::fp16;
  collect_histograms(fast_side, needs_all ? all_activations(model) : quantized_, samples);

  const std::string method = !options_.method.empty() ? options_.method
                             : quantized_.empty()     ? "minmax"
                                                      : calibration_methods.front();
  mixed.calibration = {.method = method,
                       .weight_bits = options_.weight_bits.value_or(8),
                       .samples = samples.size(),
                       .ranges = ranges_by(method)};
  if (!quantized_.empty()) choose(mixed, samples);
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

graph::Ranges Calibrator::ranges_by(const std::string& method) const {
  graph::Ranges ranges;
  for (const auto& [name, histogram] : histograms_) {
    const auto [min, max] = histogram.extremes();
    const auto [low, high] = method == "percentile" ? histogram.percentile(options_.percentile.value_or(99.99))
                             : method == "mse"      ? histogram.least_squares()
                             : method == "entropy"  ? histogram.least_divergence()
                                                    : histogram.extremes();
    // As the file of statistics holds them, so that it gives the same model.
    ranges[name] = {static_cast<float>(low), static_cast<float>(high), min, max};
  }
  return ranges;
}

void Calibrator::choose(MixedPrecisionModel& mixed, const std::vector<size_t>& samples) const {
  const bool tries_bits = !options_.weight_bits;
  if (!tries_bits && !options_.method.empty()) return;
  report_progress(options_.settings.progress, "Choosing ranges");
  const OutputErrorMeter meter(mixed.side, feeder_, samples, size_t{20} << 20);
  double least = meter.error_of(mixed.model());
  const auto attempt = [&](const std::string& method, int bits) {
    MixedPrecisionModel tried = mixed;
    tried.calibration = {.method = method, .weight_bits = bits, .samples = samples.size(), .ranges = ranges_by(method)};
    if (const double error = meter.error_of(tried.model()); error < least)
      std::tie(mixed, least) = std::pair(tried, error);
  };
  if (tries_bits) attempt(mixed.calibration.method, 7);
  for (const std::string& method : std::span(calibration_methods).subspan(1)) {
    if (options_.method.empty()) attempt(method, mixed.calibration.weight_bits);
  }
}

}  // namespace twinrun
