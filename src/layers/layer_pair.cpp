#include "layers/layer_pair.h"

#include <algorithm>
#include <numbers>
#include <set>

namespace twinrun {
namespace {

// Moving values evenly by up to some amount moves them by this share of it, as a root mean square.
constexpr double uniform_rms = std::numbers::inv_sqrt3;

double rms_of(const Tensor& tensor) {
  return std::sqrt(statistics(tensor, tensor).reference_squares / static_cast<double>(tensor.size()));
}

// A channel that training has left with tiny weights gets a tiny scale, and its bias may then not fit an int32. Like
// clipping, that is measured apart from the layer's other error.
void excuse_overflowed_biases(LayerPair& layer, const Trace& test) {
  const std::vector<size_t>& channels = test.nodes()[test.producer(layer.tensor)].overflowed_biases;
  const Shape& shape = test.at(layer.tensor).shape();
  if (channels.empty() || shape.empty() || shape.back() == 1) return;
  const AxisView view = layer.counterpart.how.view_of(shape, shape.size() - 1);
  Tensor excused = copy(layer.expected);
  Tensor overflow = copy(layer.expected);
  std::ranges::fill(overflow.mutable_values<float>(), 0.0F);
  for (size_t run = 0; run < view.outer * view.length; ++run) {
    if (!std::ranges::binary_search(channels, run % view.length)) continue;
    for (size_t i = run * view.inner; i < (run + 1) * view.inner; ++i) {
      excused.mutable_values<float>()[i] = layer.got.values<float>()[i];
      overflow.mutable_values<float>()[i] = layer.got.values<float>()[i] - layer.expected.values<float>()[i];
    }
  }
  if (statistics(overflow, overflow).reference_squares > statistics(excused, layer.got).error_squares)
    layer.overflow = overflow;
  layer.expected = excused;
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

// How the ranges of the layer's result lie in values of the reference's layout. Nothing if it has none for them.
std::optional<AxisView> view_of_range(const LayerPair& layer, const Tensor& values, const Trace& test) {
  const QuantizedRange* range = test.range_of(layer.tensor);
  if (range == nullptr || values.dtype() != DType::float32 || values.shape() != layer.got.shape()) return std::nullopt;
  return range->low.size() == 1 ? AxisView{1, 1, values.size()}
                                : layer.counterpart.how.view_of(test.at(layer.tensor).shape(), range->axis);
}

struct InnerRounding {
  Clipping clipping;
  double error_in_steps = 0;  // Of the result against what the node reads, within the range.
};

// What a node does if it only quantizes. SmoothQuant puts one behind a scale that the reference does not have.
InnerRounding inner_rounding(const TracedNode& node, const QuantizedRange& range, const Trace& test) {
  const Tensor* read = node.has_weights ? nullptr : test.find(test.source_of(node));
  const Tensor* result = test.find(node.results.front());
  if (read == nullptr || result == nullptr || read->shape() != result->shape()) return {};
  const Clipping clipping = clipped_to(
      range, *read, range.low.size() == 1 ? AxisView{1, 1, read->size()} : axis_view(read->shape(), range.axis));
  const double error =
      std::sqrt(statistics(clipping.within, *result).error_squares / static_cast<double>(read->size()));
  if (error <= range.mean_step()) return {clipping};
  const bool must_keep_values = (node.only_rounds || node.only_converts) && range.relative_step == 0;
  return {.error_in_steps = must_keep_values ? error / range.mean_step() : 0};
}

// Adds the errors of the layer's quantized weights and tensors to the noise. Returns whether it has any.
bool add_quantization(Movement& noise, LayerPair& layer, const Trace& test, const LayerNoise& measured) {
  const Movement rounding = noise;
  bool is_quantized = false;
  const auto add = [&](double l2, double peak) {
    noise = {std::hypot(noise.l2, l2), noise.peak + peak};
    is_quantized = true;
  };
  double weight_error = 0;
  for (const size_t index : layer.nodes) {
    const TracedNode& node = test.nodes()[index];
    // Rounding moves a weight by half a step at most.
    if (node.weight_steps > 0) weight_error = std::max(weight_error, 0.5 / node.weight_steps);
    for (const std::string& result : node.results) {
      const QuantizedRange* range = test.range_of(result);
      const Tensor* value = test.find(result);
      if (range == nullptr || value == nullptr) continue;
      const double own_step = range->mean_step();
      double largest_step = 0;
      for (size_t i = 0; i < range->low.size(); ++i)
        largest_step = std::max(largest_step, (range->high[i] - range->low[i]) / range->steps);
      // Floats round each value by half a step of its own size.
      if (range->relative_step > 0)
        add(range->relative_step / 2 * uniform_rms * layer.size,
            range->relative_step / 2 * statistics(layer.expected, layer.expected).reference_peak());
      if (result == layer.tensor) {
        // Zeros are exact, as after a Relu.
        const auto moving = std::ranges::count_if(layer.expected.values<float>(), [](float each) { return each != 0; });
        add(std::max(own_step * std::sqrt(static_cast<double>(moving)), largest_step) * uniform_rms, largest_step);
      } else if (const double rms = rms_of(*value); rms > 0) {
        // A tensor that only the test side has cannot be perturbed, so the result may be off by as much as it is.
        const double share = own_step / rms;
        add(share * uniform_rms * layer.size, share * rms_of(layer.expected));
        const auto [clipping, error_in_steps] = inner_rounding(node, *range, test);
        layer.inner_error = std::max(layer.inner_error, error_in_steps);
        layer.clips_inside = layer.clips_inside || clipping.error > policy::most_clipped_error;
        if (clipping.share > 0 && !clipping.is_much())
          add(clipping.error * layer.size, clipping.largest_cut / rms * rms_of(layer.expected));
      }
    }
  }
  // The perturbed run moved each weight by one rounding, and errors this small grow in proportion.
  const double factor = weight_error / rounding_unit(measured.precision);
  // A table that is only looked up did not move at all.
  const double least = count_weighted(test, layer.nodes) == 0 ? weight_error * layer.size : 0;
  // Real rounding moves a value by half of what this noise stands for.
  const auto rounded = measured.by_weights.find(layer.counterpart.reference);
  const Movement real = rounded == measured.by_weights.end() ? Movement() : rounded->second;
  if (factor > 0)
    add(std::max({factor * rounding.l2, least, 2 * real.l2}), std::max(factor * rounding.peak, 2 * real.peak));
  // A side that does not describe its quantization is taken to store each result in 8 bits.
  if (is_integer(measured.precision)) {
    const Statistics own = statistics(layer.expected, layer.expected);
    const double step = own.reference_peak() * policy::stated_int8_rounding;
    add(step * std::sqrt(static_cast<double>(own.count)) * uniform_rms, step);
  }
  if (const auto found = measured.by_inputs.find(layer.counterpart.reference);
      found != measured.by_inputs.end() && found->second.l2 > 0)
    add(found->second.l2, found->second.peak);
  return is_quantized;
}

double summed_difference(const Tensor& from, const Tensor& to) {
  double sum = 0;
  for (size_t i = 0; i < from.size(); i += (from.size() / policy::layer_sample_size) | 1) {
    const double difference = std::abs(item(from, i) - item(to, i));
    sum += std::isfinite(difference) ? difference : 0;
  }
  return sum;
}

// Masked attention scores are huge, and so is their rounding, but the Softmax that reads them makes them all zero.
std::pair<Tensor, Tensor> without_masked(const Trace& reference, const std::string& name, const Tensor& from,
                                         const Tensor& to) {
  if (!reference.feeds_softmax(name) || from.dtype() != DType::float32 || to.dtype() != DType::float32)
    return {from, to};
  std::pair kept(copy(from), copy(to));
  const std::span<float> first = kept.first.mutable_values<float>();
  const std::span<float> second = kept.second.mutable_values<float>();
  for (size_t i = 0; i < first.size(); ++i) {
    if (std::max(first[i], second[i]) < -policy::least_masked_score) first[i] = second[i] = 0;
  }
  return kept;
}

bool quantizes_anything(const LayerPair& layer, const Trace& test) {
  return std::ranges::any_of(layer.nodes, [&](size_t index) {
    const TracedNode& node = test.nodes()[index];
    return node.weight_steps > 0 || node.rounds_reads || test.range_of(node.results.front()) != nullptr;
  });
}

}  // namespace

bool LayerPair::wants_more_noise() const {
  return fails() && ratio < policy::hopeless_in_limits * limit && got.size() < policy::fewest_elements_for_one_draw;
}

bool Clipping::is_much() const { return share > policy::most_clipped_share && error > policy::most_clipped_error; }

Clipping clipping_of(const LayerPair& layer, const Tensor& values, const Trace& test) {
  const auto view = view_of_range(layer, values, test);
  return view ? clipped_to(*test.range_of(layer.tensor), values, *view) : Clipping{values};
}

Tensor on_grid_of(const LayerPair& layer, const Tensor& values, const Trace& test) {
  const auto view = view_of_range(layer, values, test);
  if (!view) return values;
  const QuantizedRange& range = *test.range_of(layer.tensor);
  Tensor rounded = clipped_to(range, values, *view).within;
  for (size_t run = 0; run < view->outer * view->length; ++run) {
    const double low = range.low[run % view->length];
    const double step = (range.high[run % view->length] - low) / range.steps;
    for (float& value : rounded.mutable_values<float>().subspan(run * view->inner, step > 0 ? view->inner : 0))
      value = static_cast<float>(low + step * std::round((value - low) / step));
  }
  return rounded;
}

std::vector<float> steps_of(const LayerPair& layer, const Trace& test) {
  const auto view = view_of_range(layer, layer.got, test);
  if (!view) return {};
  const QuantizedRange& range = *test.range_of(layer.tensor);
  std::vector<float> steps;
  steps.reserve(layer.got.size());
  for (size_t run = 0; run < view->outer * view->length; ++run) {
    const double width = range.high[run % view->length] - range.low[run % view->length];
    steps.insert(steps.end(), view->inner, static_cast<float>(width / range.steps));
  }
  return steps;
}

void add_movements(Movements& movements, const Trace& plain, const Trace& moved,
                   const std::vector<std::string>& tensors) {
  for (const std::string& name : tensors) {
    const Tensor* from = plain.find(name);
    const Tensor* to = moved.find(name);
    if (from == nullptr || to == nullptr || from->shape() != to->shape()) continue;
    const auto [start, end] = without_masked(plain, name, *from, *to);
    const Statistics found = statistics(start, end);
    Movement& movement = movements[name];
    movement = {std::max(movement.l2, std::sqrt(found.error_squares)), std::max(movement.peak, found.max_abs_error),
                std::max(movement.sum, summed_difference(start, end))};
  }
}

const LayerPair* same_tensor_before(const LayerPair& layer, const std::vector<LayerPair>& layers) {
  // Several nodes may read the one start, as the two halves of a tensor that is split and joined again do.
  if (std::set(layer.starts.begin(), layer.starts.end()).size() != 1) return nullptr;
  const auto found = std::ranges::find_if(layers, [&](const LayerPair& each) {
    return each.tensor == layer.starts.front() && each.counterpart.reference == layer.counterpart.reference;
  });
  return found == layers.end() ? nullptr : &*found;
}

void measure_layer(LayerPair& layer, const Tensor* expected, const Trace& reference, const Trace& test,
                   const LayerNoise& noise) {
  const policy::Limits& limits = noise.same_model ? policy::kernel_limits : policy::conversion_limits;
  layer.limit = noise.precision <= Precision::fp32 ? policy::noise_limit : limits.floats;
  layer.error = layer.ratio = INFINITY;
  if (expected == nullptr) return;
  layer.expected = *expected;
  if (expected->shape() != layer.got.shape()) return;
  const bool is_real = expected->dtype() == DType::float32 && layer.got.dtype() == DType::float32;
  // Quantizers clip rare large values on purpose, so clipping is judged apart from the layer's other error.
  const Clipping clipping = clipping_of(layer, *expected, test);
  layer.expected = clipping.within;
  layer.clips_much = clipping.is_much();
  layer.clips_inside = false;
  layer.inner_error = 0;
  layer.overflow.reset();
  if (is_real) excuse_overflowed_biases(layer, test);
  const auto [right, got] = without_masked(reference, layer.counterpart.reference, layer.expected, layer.got);
  const Statistics found = statistics(right, got);
  layer.size = std::sqrt(found.reference_squares);
  if (found.nonfinite_unequal > 0) return;
  layer.error = std::sqrt(found.error_squares);
  if (layer.error == 0) layer.ratio = 0;
  if (layer.error == 0 || !is_real) return;

  const double least = policy::least_noise_in_roundings * rounding_unit(noise.precision);
  const double smallest = smallest_normal(noise.precision);
  const auto measured = noise.by_rounding.find(layer.counterpart.reference);
  Movement allowed = measured == noise.by_rounding.end() ? Movement() : measured->second;
  allowed = {std::max(allowed.l2, least * std::max(layer.size, smallest * std::sqrt(static_cast<double>(found.count)))),
             std::max(allowed.peak, least * std::max(found.reference_peak(), smallest)), allowed.sum};
  const double summed_noise = allowed.sum;
  layer.is_quantized =
      (!noise.same_model || is_integer(noise.precision)) && add_quantization(allowed, layer, test, noise);
  layer.is_quantized = layer.is_quantized || quantizes_anything(layer, test);
  if (layer.is_quantized) layer.limit = limits.quantized;
  layer.noise = allowed.l2;
  layer.ratio = std::max(layer.error / allowed.l2, found.max_abs_error / (policy::peak_allowance * allowed.peak));
  // Beside outliers the noise of a whole layer is wide, and that of its node that only rounds is known exactly.
  layer.ratio = std::max(layer.ratio, layer.inner_error);
  // Without weights, values that lie on one grid may all be rounded the same way onto another.
  if (found.count < policy::fewest_values_for_layer_means || count_weighted(test, layer.nodes) == 0) return;
  if (layer.is_quantized) {
    // Rounding errs both ways, so hardly any of its error looks like a wrong scale.
    const double scale_error = std::abs(found.cosine() * std::sqrt(found.test_squares) - layer.size);
    layer.ratio = std::max(layer.ratio, policy::scale_error_weight * scale_error / allowed.l2);
  } else if (summed_noise > 0 && noise.precision > Precision::fp32) {
    layer.ratio = std::max(layer.ratio, summed_difference(right, got) / summed_noise);
  }
}

void delimit(std::vector<LayerPair>& layers, const Trace& reference, const Trace& test) {
  std::ranges::stable_sort(layers, {}, [&](const LayerPair& layer) { return test.producer(layer.tensor); });
  std::set<std::string> ours;
  std::set<std::string> theirs;
  for (const LayerPair& layer : layers) {
    ours.insert(layer.tensor);
    theirs.insert(layer.counterpart.reference);
  }
  for (LayerPair& layer : layers) {
    layer.starts.clear();
    layer.nodes =
        test.nodes_behind(layer.tensor, [&](const std::string& name) { return ours.contains(name); }, &layer.starts);
    layer.reference_starts.clear();
    layer.reference_nodes = reference.nodes_behind(
        layer.counterpart.reference, [&](const std::string& name) { return theirs.contains(name); },
        &layer.reference_starts);
  }
}

size_t count_weighted(const Trace& trace, const std::vector<size_t>& nodes) {
  return static_cast<size_t>(
      std::ranges::count_if(nodes, [&](size_t index) { return trace.nodes()[index].has_weights; }));
}

}  // namespace twinrun
