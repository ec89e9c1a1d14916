#include "traces/trace_step.h"

#include <algorithm>
#include <numbers>

namespace twinrun {
namespace {

// Moving values evenly by up to some amount moves them by this share of it, as a root mean square.
constexpr double uniform_rms = std::numbers::inv_sqrt3;

double rms_of(const Tensor& tensor) {
  return std::sqrt(statistics(tensor, tensor).reference_squares / static_cast<double>(tensor.size()));
}

// A channel that training has left with tiny weights gets a tiny scale, and its bias may then not fit an int32. Like
// clipping, that is measured apart from the step's other error.
void excuse_overflowed_biases(TraceStep& step, const LayerTrace& test) {
  const std::vector<size_t>& channels = test.layers()[test.producer(step.tensor)].overflowed_biases;
  const Shape& shape = test.at(step.tensor).shape();
  if (channels.empty() || shape.empty() || shape.back() == 1) return;
  const AxisView view = step.counterpart.how.view_of(shape, shape.size() - 1);
  Tensor excused = copy(step.expected);
  Tensor overflow = copy(step.expected);
  std::ranges::fill(overflow.mutable_values<float>(), 0.0F);
  for (size_t run = 0; run < view.outer * view.length; ++run) {
    if (!std::ranges::binary_search(channels, run % view.length)) continue;
    for (size_t i = run * view.inner; i < (run + 1) * view.inner; ++i) {
      excused.mutable_values<float>()[i] = step.got.values<float>()[i];
      overflow.mutable_values<float>()[i] = step.got.values<float>()[i] - step.expected.values<float>()[i];
    }
  }
  if (statistics(overflow, overflow).reference_squares > statistics(excused, step.got).error_squares)
    step.overflow = overflow;
  step.expected = excused;
}

Clipping clipped_to(const QuantizedRange& range, const Tensor& values, const AxisView& view) {
  Tensor within = copy(values);
  size_t clipped = 0;
  size_t nonzero = 0;
  for (size_t run = 0; run < view.outer * view.length; ++run) {
    const auto low = static_cast<float>(range.low[run % view.length]);
    const auto high = std::max(low, static_cast<float>(range.high[run % view.length]));
    const float margin = (high - low) / static_cast<float>(range.steps);
    for (float& value : within.mutable_values<float>().subspan(run * view.inner, view.inner)) {
      clipped += value < low - margin || value > high + margin ? 1 : 0;
      nonzero += value != 0 ? 1 : 0;
      value = std::clamp(value, low, high);
    }
  }
  const Statistics found = statistics(values, within);
  return {within, static_cast<double>(clipped) / static_cast<double>(std::max<size_t>(nonzero, 1)), found.relative_l2(),
          found.max_abs_error};
}

// What a layer that only quantizes cuts off. SmoothQuant puts one behind a scale that the reference does not have.
Clipping inner_clipping(const TracedLayer& layer, const QuantizedRange& range, const LayerTrace& test) {
  const Tensor* read = layer.reads.size() == 1 && !layer.has_weights ? test.find(layer.reads.front()) : nullptr;
  const Tensor* result = test.find(layer.results.front());
  if (read == nullptr || result == nullptr || read->shape() != result->shape()) return {};
  Clipping clipping = clipped_to(
      range, *read, range.low.size() == 1 ? AxisView{1, 1, read->size()} : axis_view(read->shape(), range.axis));
  const double error =
      std::sqrt(statistics(clipping.within, *result).error_squares / static_cast<double>(read->size()));
  return error <= range.mean_step() ? clipping : Clipping();
}

// Adds the errors of the step's quantized weights and tensors to the noise. Returns whether it has any.
bool add_quantization(Movement& noise, const TraceStep& step, const LayerTrace& test, const StepNoise& measured) {
  const Movement rounding = noise;
  bool is_quantized = false;
  const auto add = [&](double l2, double peak) {
    noise = {std::hypot(noise.l2, l2), noise.peak + peak};
    is_quantized = true;
  };
  double weight_error = 0;
  for (const size_t index : step.layers) {
    const TracedLayer& layer = test.layers()[index];
    // Rounding moves a weight by half a step at most.
    if (layer.weight_steps > 0 && !measured.shares_weights)
      weight_error = std::max(weight_error, 0.5 / layer.weight_steps);
    for (const std::string& result : layer.results) {
      const QuantizedRange* range = test.range_of(result);
      const Tensor* value = test.find(result);
      if (range == nullptr || value == nullptr) continue;
      const double own_step = range->mean_step();
      double largest_step = 0;
      for (size_t i = 0; i < range->low.size(); ++i)
        largest_step = std::max(largest_step, (range->high[i] - range->low[i]) / range->steps);
      if (result == step.tensor) {
        // Zeros are exact, as after a Relu.
        const auto moving = std::ranges::count_if(step.expected.values<float>(), [](float each) { return each != 0; });
        add(std::max(own_step * std::sqrt(static_cast<double>(moving)), largest_step) * uniform_rms, largest_step);
      } else if (const double rms = rms_of(*value); rms > 0) {
        // A tensor that only the test side has cannot be perturbed, so the result may be off by as much as it is.
        const double share = own_step / rms;
        add(share * uniform_rms * step.size, share * rms_of(step.expected));
        if (const Clipping clipping = inner_clipping(layer, *range, test); clipping.share > 0 && !clipping.is_much())
          add(clipping.error * step.size, clipping.largest_cut / rms * rms_of(step.expected));
      }
    }
  }
  // The perturbed run moved each weight by one rounding, and errors this small grow in proportion.
  const double factor = weight_error / rounding_unit(measured.precision);
  if (factor > 0) add(factor * rounding.l2, factor * rounding.peak);
  if (const auto found = measured.by_inputs.find(step.counterpart.reference);
      found != measured.by_inputs.end() && found->second.l2 > 0)
    add(found->second.l2, found->second.peak);
  return is_quantized;
}

}  // namespace

bool Clipping::is_much() const { return share > policy::most_clipped_share && error > policy::most_clipped_error; }

Clipping clipping_of(const TraceStep& step, const Tensor& values, const LayerTrace& test) {
  const QuantizedRange* range = test.range_of(step.tensor);
  if (range == nullptr || values.dtype() != DType::float32 || values.shape() != step.got.shape()) return {values};
  const AxisView view = range->low.size() == 1
                            ? AxisView{1, 1, values.size()}
                            : step.counterpart.how.view_of(test.at(step.tensor).shape(), range->axis);
  return clipped_to(*range, values, view);
}

void add_movements(Movements& movements, const LayerTrace& plain, const LayerTrace& moved,
                   const std::vector<std::string>& tensors) {
  for (const std::string& name : tensors) {
    const Tensor* from = plain.find(name);
    const Tensor* to = moved.find(name);
    if (from == nullptr || to == nullptr || from->shape() != to->shape()) continue;
    const Statistics found = statistics(*from, *to);
    Movement& movement = movements[name];
    movement = {std::max(movement.l2, std::sqrt(found.error_squares)), std::max(movement.peak, found.max_abs_error)};
  }
}

const TraceStep* same_tensor_before(const TraceStep& step, const std::vector<TraceStep>& steps) {
  if (step.starts.size() != 1) return nullptr;
  const auto found = std::ranges::find_if(steps, [&](const TraceStep& each) {
    return each.tensor == step.starts.front() && each.counterpart.reference == step.counterpart.reference;
  });
  return found == steps.end() ? nullptr : &*found;
}

void measure_step(TraceStep& step, const Tensor* expected, const LayerTrace& reference, const LayerTrace& test,
                  const StepNoise& noise, const MatchRule& rule) {
  step.limit = noise.precision <= Precision::fp32 ? policy::noise_limit : policy::float_step_limit;
  step.error = step.ratio = INFINITY;
  if (expected == nullptr) return;
  step.expected = *expected;
  if (expected->shape() != step.got.shape()) return;
  const bool is_real = expected->dtype() == DType::float32 && step.got.dtype() == DType::float32;
  // Quantizers clip rare large values on purpose, so clipping is judged apart from the step's other error.
  const Clipping clipping = clipping_of(step, *expected, test);
  step.expected = clipping.within;
  step.clips_much = clipping.is_much();
  step.clipped_error = clipping.share > 0 ? clipping.error : 0;
  step.overflow.reset();
  if (is_real) excuse_overflowed_biases(step, test);
  const Statistics found = statistics(step.expected, step.got);
  step.size = std::sqrt(found.reference_squares);
  if (found.nonfinite_unequal > 0) return;
  step.error = std::sqrt(found.error_squares);
  if (step.error == 0) step.ratio = 0;
  if (step.error == 0 || !is_real) return;

  const double least = policy::least_noise_in_roundings * rounding_unit(noise.precision);
  const double smallest = smallest_normal(noise.precision);
  const auto measured = noise.by_rounding.find(step.counterpart.reference);
  Movement allowed = measured == noise.by_rounding.end() ? Movement() : measured->second;
  allowed = {std::max(allowed.l2, least * std::max(step.size, smallest * std::sqrt(static_cast<double>(found.count)))),
             std::max(allowed.peak, least * std::max(found.reference_peak(), smallest))};
  const bool is_quantized = add_quantization(allowed, step, test, noise);
  if (is_quantized || is_integer(noise.precision) || (rule.is_quantized() && reference.knows_quantization()))
    step.limit = policy::quantized_step_limit;
  step.ratio = std::max(step.error / allowed.l2, found.max_abs_error / (policy::step_peak_allowance * allowed.peak));
  // Rounding errs both ways, so hardly any of its error looks like a wrong scale.
  if (is_quantized && found.count >= policy::fewest_values_for_step_means) {
    const double scale_error = std::abs(found.cosine() * std::sqrt(found.test_squares) - step.size);
    step.ratio = std::max(step.ratio, policy::scale_error_weight * scale_error / allowed.l2);
  }
}

}  // namespace twinrun
