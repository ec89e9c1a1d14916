#include "layers/layer_judge.h"

#include <algorithm>
#include <set>

#include "core/random.h"

namespace twinrun {

// Of several tensors that stand for one of the reference's, the last is the one that later nodes read.
Tensors LayerJudge::substitutes() const {
  std::map<std::string, Tensor> last;
  for (const LayerPair& layer : result_.layers) {
    if (!layer.is_output) last[layer.counterpart.reference] = layer.got;
  }
  Tensors tensors;
  for (const auto& [name, value] : last) tensors.push_back({name, value});
  return tensors;
}

// A node may read a tensor before or after it is quantized, or quantize it by itself as it runs. Empty if none does.
Tensors LayerJudge::dithered(Tensors tensors, uint64_t seed) const {
  std::set<std::string> read_as_integers;
  for (const TracedNode& node : test_.nodes()) {
    if (node.rounds_reads) read_as_integers.insert(node.reads.begin(), node.reads.end());
  }
  std::map<std::string, std::vector<float>> sizes;  // Of the step at each element.
  for (const LayerPair& layer : result_.layers) {
    std::vector<float> steps = steps_of(layer, test_);
    if (steps.empty() && read_as_integers.contains(layer.tensor)) {
      const double peak = statistics(layer.got, layer.got).reference_peak();
      steps.assign(layer.got.size(), static_cast<float>(peak * 2 * policy::stated_int8_rounding));
    }
    if (steps.empty()) continue;
    std::vector<float>& largest = sizes[layer.counterpart.reference];
    largest.resize(steps.size());
    std::ranges::transform(largest, steps, largest.begin(), [](float a, float b) { return std::max(a, b); });
  }
  if (sizes.empty()) return {};
  Random random(seed);
  for (auto& [name, tensor] : tensors) {
    const std::vector<float>& steps = sizes[name];
    if (steps.size() != tensor.size() || tensor.dtype() != DType::float32) continue;
    tensor = copy(tensor);
    const std::span<float> values = tensor.mutable_values<float>();
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != 0)
        values[i] = std::copysign(values[i] + static_cast<float>(steps[i] * (random.uniform() - 0.5)), values[i]);
    }
  }
  return tensors;
}

// A perturbed run costs several plain ones. So while pairs still come and go, the noise of a layer that has changed
// is measured anew only if it could decide whether the layer fails.
void LayerJudge::measure() {
  delimit(layers(), task_.reference, test_);
  // The last run's tensors are let go first, since they may take gigabytes.
  result_.reference = {};
  for (LayerPair& layer : layers()) layer.expected = {};
  result_.reference = rerun_(substitutes(), {}, {});
  for (LayerPair& layer : layers()) judge(layer, result_.reference);
  measure_noise([&](const LayerPair& layer) { return layer.fails(); });
}

void LayerJudge::measure_fully() {
  measure();
  measure_all_noise();
}

void LayerJudge::measure_all_noise() {
  measure_noise([](const LayerPair&) { return true; });
}

void LayerJudge::add_run(Movements& movements, const Tensors& given, const std::optional<Rounding>& rounding,
                         const std::vector<std::string>& names) const {
  add_movements(movements, result_.reference, rerun_(given, rounding, names), names);
}

void LayerJudge::measure_noise(const std::function<bool(const LayerPair&)>& matters) {
  const Tensors given = substitutes();
  const auto draws_of = [&](const LayerPair& layer) -> int& {
    Draws& draws = draws_[layer.counterpart.reference];
    if (draws.starts != layer.reference_starts) draws = {layer.reference_starts};
    return draws.count;
  };
  const auto wants_draw = [&](const LayerPair& layer) {
    return draws_of(layer) == 0 ? matters(layer)
                                : draws_of(layer) < policy::most_layer_noise_runs && layer.wants_more_noise();
  };
  while (std::ranges::any_of(layers(), wants_draw)) {
    std::map<std::string, int*> counts;
    for (const LayerPair& layer : layers()) counts[layer.counterpart.reference] = &draws_of(layer);
    std::vector<std::string> names;
    for (const auto& [name, count] : counts) {
      if ((*count)++ == 0) noise_.forget(name);
      if (*count <= policy::most_layer_noise_runs) names.push_back(name);
    }
    const uint64_t seed = task_.seed * policy::most_layer_noise_runs + next_draw_++;
    add_run(noise_.by_rounding, given, make_rounding(noise_.precision, seed), names);
    if (const Tensors moved = test_.knows_quantization() ? dithered(given, seed) : Tensors(); !moved.empty())
      add_run(noise_.by_inputs, moved, {}, names);
    for (LayerPair& layer : layers()) judge(layer, result_.reference);
  }
  if (!test_.knows_quantization()) return;
  allow_for_earlier_copies(given);
  for (const Precision weights : {Precision::int4, Precision::int8}) allow_for_real_steps(given, weights);
}

// Noise moves each weight by a share of its own size, and a quantizer by a share of the largest beside it. That costs
// far more where small weights meet huge inputs, as in language models.
void LayerJudge::allow_for_real_steps(const Tensors& given, Precision weights) {
  const auto has_such_weights = [&](size_t index) {
    const TracedNode& node = test_.nodes()[index];
    return node.has_weights && node.weight_steps > 0 &&
           (node.weight_steps < policy::most_steps_of_4_bits) == (weights == Precision::int4);
  };
  std::vector<std::string> names;
  bool is_needed = false;
  for (const LayerPair& layer : task_.same_model ? std::span<LayerPair>() : layers()) {
    if (noise_.by_weights.contains(layer.counterpart.reference) || std::ranges::none_of(layer.nodes, has_such_weights))
      continue;
    names.push_back(layer.counterpart.reference);
    is_needed = is_needed || (layer.fails() && layer.ratio < policy::gross_error_in_limits * layer.limit);
  }
  if (!is_needed) return;
  add_run(noise_.by_weights, given, weight_rounding(weights, task_.seed), names);
  for (LayerPair& layer : layers()) judge(layer, result_.reference);
}

// A node may read a tensor before it is quantized, while the reference's was given the clipped copy.
void LayerJudge::allow_for_earlier_copies(const Tensors& given) {
  std::set<std::string> unsound;
  for (const LayerPair& layer : layers()) {
    if (layer.fails()) unsound.insert(layer.counterpart.reference);
  }
  Tensors earlier = given;
  std::vector<std::string> names;
  for (const LayerPair& layer : layers()) {
    for (const LayerPair& before : layer.fails() ? std::span(layers()) : std::span<LayerPair>()) {
      const std::string& read = before.counterpart.reference;
      if (std::ranges::count(layer.starts, before.tensor) == 0 || read == layer.counterpart.reference ||
          unsound.contains(read) || identical(at(given, read), before.got))
        continue;
      put(earlier, read, before.got);
      names.push_back(layer.counterpart.reference);
    }
  }
  if (names.empty()) return;
  add_run(noise_.by_inputs, earlier, {}, names);
  for (LayerPair& layer : layers()) judge(layer, result_.reference);
}

// A view, or a second quantization, inherits the error and the clipping of the tensor that it repeats.
void LayerJudge::judge(LayerPair& layer, const Trace& reference) const {
  layer.is_copy = false;
  measure_layer(layer, reference.find(layer.counterpart.reference), reference, test_, noise_);
  const LayerPair* before = same_tensor_before(layer, result_.layers);
  if (before == nullptr || (!layer.fails() && !before->fails())) return;
  LayerPair as_copy = layer;
  measure_layer(as_copy, &before->got, reference, test_, noise_);
  as_copy.is_copy = true;
  // Its own coarse grid may hide an error that the tensor before it shows.
  if (!as_copy.fails() && (layer.fails() || as_copy.error * policy::copy_margin < layer.error)) layer = as_copy;
}

}  // namespace twinrun
