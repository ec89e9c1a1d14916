#include "layers/effects.h"

#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "layers/symptoms.h"
#include "metrics/statistics.h"

namespace twinrun {
namespace {

double largest_of(const std::vector<double>& errors) { return errors.empty() ? 0 : std::ranges::max(errors); }

// The reference's own tensor, with this layer's error and no other.
Tensor with_error(const Suspect& suspect, const Tensor& clean) {
  if (suspect.kind == LayerFaultKind::clipping || suspect.kind == LayerFaultKind::wide_range)
    return suspect.clipping.within;
  const LayerPair& layer = *suspect.layer;
  if (layer.got.dtype() != DType::float32 || clean.dtype() != DType::float32) return layer.got;
  const bool is_overflow = suspect.kind == LayerFaultKind::overflowed_bias && layer.overflow;
  // A sound layer is weighed with what its range cuts off.
  const Tensor& base = suspect.clipping.share > 0 ? suspect.clipping.within : clean;
  Tensor moved = copy(layer.got);
  const std::span<float> values = moved.mutable_values<float>();
  const std::span<const float> own = base.values<float>();
  const std::span<const float> other = (is_overflow ? *layer.overflow : layer.expected).values<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    const float sum = own[i] + (is_overflow ? other[i] : values[i] - other[i]);
    // A sum that changes its sign would turn a later Log or Sqrt into NaN.
    if (std::isfinite(sum)) values[i] = std::min(values[i], own[i]) >= 0 && sum < 0 ? 0 : sum;
  }
  return moved;
}

// Measuring an effect costs a run of the model, so only the worst few are kept. Returns how many were not.
size_t keep_worst(std::vector<Suspect>& suspects, const std::function<double(const Suspect&)>& badness) {
  std::ranges::stable_sort(suspects, std::greater(), badness);
  const size_t count = suspects.size();
  suspects.resize(std::min(count, policy::most_measured_layers));
  return count - suspects.size();
}

bool is_gross(const Suspect& suspect, bool is_kernel) {
  const bool is_far_off = !(suspect.layer->ratio < policy::gross_error_in_limits * suspect.layer->limit);
  return suspect.clipping.error > policy::gross_clipped_error ||
         (is_far_off && (!is_kernel || suspect.share >= policy::gross_kernel_fault_share));
}

}  // namespace

EffectMeter::EffectMeter(const TracePair& task, const std::vector<LayerPair>& layers, const Rerun& rerun,
                         const Tensors& inputs, double least_error)
    : task_(task), layers_(layers), rerun_(rerun), padding_(inputs, false), least_error_(least_error) {
  for (const LayerPair& layer : layers) {
    if (!layer.is_output) continue;
    const bool is_real = task.reference.at(layer.counterpart.reference).dtype() == DType::float32;
    if (is_real || task.rule.shown_precision() <= Precision::fp32) observe(layer, untraced_name(layer.tensor));
    // A class seldom changes, and says nothing of how large the cause was when it does.
    for (const LayerPair& before : is_real ? std::span<const LayerPair>() : layers) {
      if (std::ranges::count(layer.starts, before.tensor) > 0) observe(before, "");
    }
  }
  whole_errors_ = errors_between(expected_, got_);
}

void EffectMeter::observe(const LayerPair& layer, const std::string& output) {
  const Tensor* expected = task_.reference.find(layer.counterpart.reference);
  if (expected == nullptr) return;
  expected_.push_back(padding_.removed_from(*expected));
  got_.push_back(padding_.removed_from(layer.got));
  observed_.push_back({layer.counterpart.reference, output, Parts(expected_.back())});
}

std::vector<double> EffectMeter::errors_between(const Seen& from, const Seen& to) const {
  std::vector<double> errors;
  for (size_t i = 0; i < observed_.size(); ++i) {
    const std::vector<Deviation>& sizes = observed_[i].parts.sizes();
    const Shape& shape = expected_[i].shape();
    if (from[i].shape() != shape || to[i].shape() != shape || statistics(from[i], to[i]).nonfinite_unequal > 0) {
      errors.insert(errors.end(), sizes.size(), INFINITY);
      continue;
    }
    const std::vector<Deviation> found = observed_[i].parts.deviations(from[i], to[i]);
    for (size_t part = 0; part < sizes.size(); ++part)
      errors.push_back(found[part].squares == 0 ? 0 : std::sqrt(found[part].squares / sizes[part].squares));
  }
  return errors;
}

EffectMeter::Seen EffectMeter::seen_with(const Tensors& substitutes, const std::optional<Rounding>& rounding) const {
  std::vector<std::string> names;
  std::ranges::transform(observed_, std::back_inserter(names), &Observed::name);
  const Trace trace = rerun_(substitutes, rounding, names);
  Seen seen;
  for (const Observed& each : observed_) {
    const Tensor* value = trace.find(each.name);
    seen.push_back(value != nullptr ? padding_.removed_from(*value) : Tensor());
  }
  return seen;
}

double EffectMeter::output_error() const { return largest_of(whole_errors_); }

double EffectMeter::error_of(const Tensors& outputs) const {
  Seen seen = expected_;
  for (size_t i = 0; i < observed_.size(); ++i) {
    const Tensor* got = find(outputs, observed_[i].output);
    if (got != nullptr && is_float(got->dtype())) seen[i] = padding_.removed_from(*got);
  }
  return largest_of(errors_between(expected_, seen));
}

double EffectMeter::output_noise() {
  const Precision precision = noise_precision(task_);
  if (!noise_) noise_ = largest_of(errors_between(expected_, seen_with({}, make_rounding(precision, task_.seed))));
  return std::max(*noise_, rounding_unit(precision));
}

double EffectMeter::share_of(const std::vector<double>& effects) const {
  double share = 0;
  for (size_t i = 0; i < effects.size(); ++i) {
    const double whole = std::max(whole_errors_[i], least_error_);
    if (effects[i] > 0 && whole > 0) share = std::max(share, std::isinf(effects[i]) ? 1 : effects[i] / whole);
  }
  return share;
}

double EffectMeter::measure(std::vector<Suspect>& suspects) {
  // The same fault in every layer adds up in full, while unrelated errors partly cancel.
  std::vector<std::vector<double>> sums;
  std::ranges::transform(expected_, std::back_inserter(sums), to_doubles);
  double largest_share = 0;
  for (Suspect& suspect : suspects) {
    const LayerPair& layer = *suspect.layer;
    const std::string& name = layer.counterpart.reference;
    const Tensor* clean = task_.reference.find(name);
    Seen seen(observed_.size());
    if (clean != nullptr && clean->shape() == layer.got.shape() && layer.expected.shape() == layer.got.shape()) {
      const Tensor wrong = with_error(suspect, *clean);
      try {
        seen = layer.is_output ? expected_ : seen_with({{name, wrong}});
      } catch (const Error& error) {
        if (!error.failure().how.empty()) throw;  // Otherwise the rest of the model cannot even take that value.
      }
      for (size_t i = 0; i < seen.size(); ++i) {
        if (observed_[i].name == name) seen[i] = padding_.removed_from(wrong);
      }
    }
    const std::vector<double> effects = errors_between(expected_, seen);
    suspect.effect = largest_of(effects);
    suspect.share = share_of(effects);
    const double left = largest_of(errors_between(seen, got_));
    suspect.may_be_correction = layer.is_quantized && count_weighted(task_.test, layer.nodes) > 0 &&
                                !is_gross(suspect, false) && is_only_shifted(layer);
    suspect.is_harmful = std::isinf(suspect.effect) ||
                         left < output_error() * (suspect.may_be_correction ? policy::most_error_left_by_weights : 1);
    largest_share = std::max(largest_share, suspect.share);
    for (size_t i = 0; i < sums.size() && std::isfinite(suspect.effect); ++i) {
      for (size_t at = 0; at < sums[i].size(); ++at) {
        if (std::isfinite(sums[i][at])) sums[i][at] += item(seen[i], at) - item(expected_[i], at);
      }
    }
  }
  std::ranges::stable_sort(suspects, std::greater(),
                           [](const Suspect& each) { return std::pair(each.share, each.effect); });
  Seen together;
  for (size_t i = 0; i < sums.size(); ++i)
    together.push_back(from_doubles(DType::float64, expected_[i].shape(), sums[i]));
  return std::max(largest_share, share_of(errors_between(expected_, together)));
}

Weighing EffectMeter::weigh(bool real_inputs) {
  std::vector<Suspect> suspects;
  std::vector<Suspect> excused;
  for (const LayerPair& layer : layers_) {
    if (layer.overflow) suspects.push_back({&layer, LayerFaultKind::overflowed_bias});
    if (layer.fails()) suspects.push_back({&layer});
    // After a fault, one side's values may leave a range that is sound. So it must clip those of both.
    const Tensor* clean = layer.clips_much && !layer.fails() && !layer.is_output
                              ? task_.reference.find(layer.counterpart.reference)
                              : nullptr;
    if (const Clipping clipping = clean != nullptr ? clipping_of(layer, *clean, task_.test) : Clipping();
        clipping.is_much())
      (real_inputs ? suspects : excused).push_back({&layer, LayerFaultKind::clipping, clipping});
  }
  if (observed_.empty()) return {.unweighed = suspects.size()};
  if (suspects.empty() && excused.empty()) return {};
  const auto badness = [](const Suspect& each) {
    return std::max(each.layer->ratio / each.layer->limit, each.clipping.error / policy::most_clipped_error);
  };
  Weighing weighing{.unweighed = keep_worst(suspects, badness)};
  const bool is_main = measure(suspects) >= policy::main_fault_share;
  // Where many small faults matter only together, the largest of them are named.
  const double least_share = std::min(policy::least_fault_share, is_main ? suspects.front().share / 2 : 1);
  for (Suspect& suspect : suspects) {
    suspect.output_ratio = suspect.effect / output_noise();
    if (task_.rule.shown_precision() <= Precision::fp32) {
      if (suspect.output_ratio > policy::harmless_culprit_share * policy::noise_limit)
        weighing.faults.push_back(suspect);
    } else if (!suspect.is_harmful && !is_gross(suspect, false) && suspect.kind == LayerFaultKind::wrong) {
      // The test side's outputs do not have this error, so a later layer undoes it within its own rounding.
      if (suspect.share >= least_share) weighing.lesser.push_back(suspect);
    } else if (suspect.share >= least_share && (is_main || is_gross(suspect, task_.same_model))) {
      weighing.faults.push_back(suspect);
    } else if (suspect.share >= least_share || suspect.kind == LayerFaultKind::overflowed_bias ||
               (suspect.share > 0 && is_gross(suspect, false))) {
      // A layer that is far off may cost little on this sample, and much on another.
      weighing.lesser.push_back(suspect);
    }
  }
  // A fault drives later values out of ranges that are sound.
  const auto follows_a_fault = [&, faults = weighing.faults](const Suspect& later) {
    return std::ranges::any_of(
        faults, [&](const Suspect& each) { return !each.layer->clips_inside && each.layer < later.layer; });
  };
  std::erase_if(weighing.faults,
                [&](const Suspect& each) { return each.layer->clips_inside && follows_a_fault(each); });
  keep_worst(excused, badness);
  measure(excused);
  std::ranges::copy_if(excused, std::back_inserter(weighing.lesser),
                       [](const Suspect& each) { return each.share >= policy::main_fault_share; });
  return weighing;
}

std::vector<Suspect> EffectMeter::wide_ranges(const std::function<std::map<std::string, double>()>& peaks) {
  std::vector<Suspect> wide;
  std::set<std::pair<double, double>> ranges;
  for (const LayerPair& layer : layers_) {
    const QuantizedRange* range = task_.test.range_of(layer.tensor);
    const Tensor* clean = task_.reference.find(layer.counterpart.reference);
    if (range == nullptr || range->low.size() != 1 || range->relative_step > 0 || clean == nullptr ||
        clean->shape() != layer.got.shape())
      continue;
    const double peak = statistics(*clean, *clean).reference_peak();
    const double width = std::max(-range->low[0], range->high[0]) / peak;
    // A view or a pooling keeps the range that it reads, and rounds nothing anew.
    if (ranges.emplace(range->low[0], range->high[0]).second && peak > 0 && width > policy::widest_range)
      wide.push_back({.layer = &layer,
                      .kind = LayerFaultKind::wide_range,
                      .clipping = {on_grid_of(layer, *clean, task_.test)},
                      .width = width});
  }
  if (wide.empty() || !(output_error() > policy::notable_relative_error)) return {};
  std::map<std::string, double> largest = peaks();
  std::erase_if(wide, [&](Suspect& each) {
    const Tensor& clean = task_.reference.at(each.layer->counterpart.reference);
    each.width *= std::min(1.0, statistics(clean, clean).reference_peak() / largest[each.layer->counterpart.reference]);
    return each.width <= policy::widest_range;
  });
  std::vector<Suspect> measured = wide;
  keep_worst(measured, &Suspect::width);
  if (measure(measured) < policy::main_fault_share) return {};
  std::ranges::copy_if(wide, std::back_inserter(measured), [&, count = measured.size()](const Suspect& each) {
    return std::ranges::count(std::span(measured).first(count), each.layer, &Suspect::layer) == 0;
  });
  return measured;
}

std::optional<double> EffectMeter::error_without(const std::vector<Suspect>& suspects) {
  std::set<std::string> later;
  Tensors given;
  for (const LayerPair& layer : layers_) {
    const bool is_named = std::ranges::count(suspects, &layer, &Suspect::layer) > 0;
    const bool follows =
        std::ranges::any_of(layer.starts, [&](const std::string& start) { return later.contains(start); });
    if (follows && count_weighted(task_.test, layer.nodes) > 0) return std::nullopt;
    if (is_named || follows) {
      later.insert(layer.tensor);
    } else if (!layer.is_output) {
      put(given, layer.counterpart.reference, layer.got);
    }
  }
  Seen seen = seen_with(given);
  for (size_t i = 0; i < seen.size(); ++i) {
    if (const Tensor* substitute = find(given, observed_[i].name)) seen[i] = padding_.removed_from(*substitute);
  }
  return largest_of(errors_between(expected_, seen));
}

std::vector<Suspect> EffectMeter::costs() {
  std::vector<Suspect> costs;
  for (const LayerPair& layer : layers_) {
    const Tensor* clean = task_.reference.find(layer.counterpart.reference);
    if (clean == nullptr || clean->shape() != layer.got.shape()) continue;
    if (layer.is_output && layer.nodes.size() == 1) continue;  // It only repeats the layer before it.
    Suspect cost{.layer = &layer, .clipping = clipping_of(layer, *clean, task_.test)};
    // A second rounding to the same steps adds nothing, and would cost as much as the first once that is gone.
    if (count_weighted(task_.test, layer.nodes) == 0 && task_.test.range_of(layer.tensor) != nullptr) {
      cost.kind = LayerFaultKind::clipping;
      cost.clipping.within = on_grid_of(layer, *clean, task_.test);
    }
    // One range for coordinates and scores ruins the scores, however small that error is in the whole tensor.
    const Parts parts(*clean);
    cost.effect =
        std::sqrt(parts.deviations(*clean, with_error(cost, *clean)).back().squares / parts.sizes().back().squares);
    if (cost.effect > 0) costs.push_back(cost);
  }
  keep_worst(costs, &Suspect::effect);
  measure(costs);
  std::ranges::stable_sort(costs, std::greater(), &Suspect::effect);
  return costs;
}

}  // namespace twinrun
