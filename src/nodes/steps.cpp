#include "nodes/steps.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <set>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/random.h"
#include "graph/facts.h"
#include "graph/quantized.h"
#include "graph/weight_variants.h"
#include "graph/whole_pairs.h"
#include "metrics/statistics.h"
#include "verdict/perturber.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

bool reads_quantized_weight(const graph::Model& model, const graph::Node& node) {
  return std::ranges::any_of(node.reads, [&](const std::string& read) {
    const auto producer = model.is_constant(read) ? model.producer(read) : std::nullopt;
    return producer && (graph::uses_quantization(model.nodes()[*producer]) ||
                        reads_quantized_weight(model, model.nodes()[*producer]));
  });
}

// Quantizers clip rare large values on purpose, so clipping is measured apart from the step's other error.
void clip_expected(GraphStep& step, const graph::ChannelQuantization& quantization) {
  const std::vector<graph::Quantization>& ranges = quantization.channels;
  const Shape& shape = step.expected.shape();
  const auto axis = static_cast<size_t>(quantization.axis + (quantization.axis < 0 ? std::ssize(shape) : 0));
  if (ranges.size() != 1 && (axis >= shape.size() || shape[axis] != std::ssize(ranges))) return;
  const size_t run = ranges.size() == 1 ? step.expected.size() : axis_view(shape, axis).inner;
  const Statistics own = statistics(step.expected, step.expected);
  const auto holds_all = [&](const graph::Quantization& range) {
    return own.reference_min >= range.lowest() && own.reference_max <= range.highest();
  };
  if (own.nonfinite_equal == 0 && std::ranges::all_of(ranges, holds_all)) return;
  std::vector<double> values = to_doubles(step.expected);
  size_t clipped = 0;
  size_t nonzero = 0;
  for (size_t first = 0; first < values.size(); first += run) {
    const graph::Quantization& range = ranges[first / run % ranges.size()];
    const double low = range.lowest();
    const double high = range.highest();
    for (double& value : std::span(values).subspan(first, run)) {
      clipped += value < low - range.scale || value > high + range.scale ? 1 : 0;
      nonzero += value != 0 ? 1 : 0;
      value = std::clamp(value, low, high);
    }
  }
  const Tensor within = from_doubles(DType::float32, step.expected.shape(), values);
  step.clipped_share = static_cast<double>(clipped) / static_cast<double>(std::max<size_t>(nonzero, 1));
  step.clipped_error = statistics(step.expected, within).relative_l2();
  step.expected = within;
}

double summed_difference(const Tensor& a, const Tensor& b, double factor_of_b = 1) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); i += (a.size() / policy::step_sample_size) | 1) {
    const double difference = std::abs(item(a, i) - factor_of_b * item(b, i));
    sum += std::isfinite(difference) ? difference : 0;
  }
  return sum;
}

// A Softmax over the wrong axis turns the rounding of masked scores into large noise, which must not excuse it.
Tensor unmoved_where_masked(const Tensor& moved, const Tensor& unperturbed, const Tensor& expected) {
  std::vector<double> values = to_doubles(moved);
  for (size_t i = 0; i < values.size(); ++i) {
    if (item(expected, i) == 0) values[i] = item(unperturbed, i);
  }
  return from_doubles(moved.dtype(), moved.shape(), values);
}

class StepRunner {
 public:
  StepRunner(const StepTask& task, const Counterparts& counterparts)
      : task_(task), counterparts_(counterparts), shapes_(graph::shape_tensors(model())) {
    for (const auto& [name, value] : task.test.values()) {
      const auto counterpart = counterparts.find(name);
      if (counterpart == counterparts.end() && model().producer(name)) continue;
      if (&value != task.test.find(name)) continue;  // An input that is an output too was recorded twice.
      fed_.push_back({name, counterpart == counterparts.end() ? value : stored_as(name, counterpart->second)});
    }
  }

  StepResults run() {
    const graph::NodeSet live = graph::live_nodes(model());
    const graph::Model isolated = graph::isolated(model(), live, fed_);
    // The first perturbed run needs nothing from the others, so it is made beside them.
    auto first_noise = std::async(std::launch::async, [&] { return perturbed_run(isolated, 0); });
    const graph::Model& whole = task_.runs_on.onnx();
    const graph::Model judged = task_.is_conversion
                                    ? graph::isolated(whole, live, fed_, graph::inner_tensors(model()))
                                    : graph::with_whole_pairs(graph::isolated(whole, live, fed_), whole);
    const Trace results(task_.test.side(), Runner(task_.runs_on.with(judged)).run(renamed(fed_)));

    std::vector<GraphStep> steps;
    for (const size_t node : live) {
      for (const std::string& output : model().nodes()[node].outputs) {
        if (counterparts_.contains(output) && task_.test.is_real(output)) steps.push_back(step_of(output, results));
      }
    }
    const size_t skipped = std::erase_if(steps, [&](const GraphStep& step) {
      return std::ranges::any_of(step.nodes, [&](size_t node) { return jumps(node); });
    });
    add_noise(steps, first_noise.get());
    // One random draw can be far too small for a step with few results. So more are made while a step is near its
    // limit.
    const auto is_unsure = [](const GraphStep& step) {
      return step.fails() && step.ratio() < policy::hopeless_in_limits * step.limit();
    };
    for (int draw = 1; draw < policy::most_step_noise_runs && std::ranges::any_of(steps, is_unsure); ++draw)
      add_noise(steps, perturbed_run(isolated, static_cast<uint64_t>(draw)));
    return {std::move(steps), fed_, skipped > 0, results.values()};
  }

 private:
  const graph::Model& model() const { return task_.test.model(); }

  // The node's result can jump when its float input changes by one rounding, so no noise estimate bounds it.
  bool jumps(size_t index) const {
    const graph::Node& node = model().nodes()[index];
    const auto holds_floats = [&](const std::string& name) {
      return task_.test.find(name) != nullptr && is_float(task_.test.at(name).dtype()) && !shapes_.contains(name);
    };
    const bool makes_integers =
        !graph::uses_quantization(node) && !std::ranges::all_of(node.outputs, [&](const auto& name) {
          return task_.test.find(name) == nullptr || is_float(task_.test.at(name).dtype());
        });
    const bool rounds =
        node.op == "Floor" || node.op == "Ceil" || node.op == "Round" || node.op == "Sign" || node.op == "Hardmax";
    return (makes_integers || rounds) && std::ranges::any_of(node.reads, holds_floats);
  }

  // The counterpart's values, in the type of the test model's tensor.
  Tensor stored_as(const std::string& name, const std::string& counterpart) const {
    const Tensor& value = task_.reference.at(counterpart);
    const DType dtype = task_.test.at(name).dtype();
    if (value.dtype() == dtype) return value;
    const auto quantization = is_float(dtype) ? std::nullopt : graph::quantization_of(model(), name);
    return quantization ? astype(quantization->quantize(value), dtype) : astype(value, dtype);
  }

  static Tensors renamed(Tensors tensors) {
    for (NamedTensor& named : tensors) named.name = graph::fed_name(named.name);
    return tensors;
  }

  // An integer operator reads the reference's values rounded and clipped, and the reference computed on the exact ones.
  // So its inputs move by up to a step, and by as much again as clipping took off.
  Tensors dithered_inputs(uint64_t seed) const {
    Random random(seed);
    Tensors inputs = fed_;
    for (auto& [name, tensor] : inputs) {
      if (!task_.is_conversion || is_float(tensor.dtype()) || !task_.test.is_real(name) ||
          !counterparts_.contains(name))
        continue;
      const graph::Quantization range = graph::quantization_of(model(), name).value_or(graph::Quantization{});
      const double low = range.lowest();
      const double high = range.highest();
      std::vector<double> values = to_doubles(task_.reference.at(counterparts_.at(name)));
      for (double& value : values) {
        if (value != 0) value = 2 * std::clamp(value, low, high) - value + range.scale * (2 * random.uniform() - 1);
      }
      tensor = astype(range.quantize(from_doubles(DType::float64, tensor.shape(), values)), tensor.dtype());
    }
    return inputs;
  }

  Trace perturbed_run(const graph::Model& isolated, uint64_t draw) {
    const uint64_t seed = task_.settings.seed * policy::most_step_noise_runs + draw;
    const bool dithers = task_.is_conversion && std::ranges::any_of(model().nodes(), graph::uses_quantization);
    if (dithers || !perturber_) {
      const ModelOnBackend side =
          task_.test.side().with(dithers ? graph::with_dithered_weights(isolated, seed) : isolated);
      perturber_.emplace(side, side, task_.settings);
    }
    auto outputs = perturber_->run(renamed(dithered_inputs(seed)), make_rounding(task_.precision, seed));
    if (!outputs) fail_runtime("the noise of the nodes could not be measured: {}", perturber_->obstacle());
    return {task_.test.side(), std::move(*outputs)};
  }

  GraphStep step_of(const std::string& tensor, const Trace& results) const {
    GraphStep step{.tensor = tensor,
                   .counterpart = counterparts_.at(tensor),
                   .nodes = nodes_behind(
                       model(), tensor,
                       [&](const std::string& read) { return counterparts_.contains(read) || shapes_.contains(read); }),
                   .is_conversion = task_.is_conversion,
                   .result = results.at(tensor)};
    for (const size_t index : step.nodes) {
      const graph::Node& node = model().nodes()[index];
      step.layers += graph::applies_weights(model(), index) ? 1 : 0;
      step.is_quantized = step.is_quantized || graph::uses_quantization(node) || reads_quantized_weight(model(), node);
    }
    step.got = task_.test.as_real(tensor, step.result);
    step.expected = task_.reference.as_real(step.counterpart, task_.reference.at(step.counterpart));
    const auto quantizer = graph::quantizer_of(model(), tensor);
    if (task_.is_conversion && quantizer && std::ranges::binary_search(step.nodes, *quantizer))
      clip_expected(step, graph::channel_quantization_written_by(model(), *quantizer));
    const bool is_comparable = step.got.shape() == step.expected.shape();
    const Tensor expected = without_masked(step, step.expected);
    const Tensor got = is_comparable ? without_masked(step, step.got) : expected;
    const Statistics found = statistics(expected, got);
    step.size = std::sqrt(found.reference_squares);
    step.error = is_comparable && found.nonfinite_unequal == 0 ? std::sqrt(found.error_squares) : INFINITY;
    step.peak_error = found.max_abs_error;
    const double least = policy::least_noise_in_roundings * rounding_unit(task_.precision);
    const double smallest = smallest_normal(task_.precision);
    step.noise = least * std::max(step.size, smallest * std::sqrt(static_cast<double>(found.count)));
    step.peak_noise = least * std::max(found.reference_peak(), smallest);
    if (!task_.is_conversion) return step;
    allow_inner_clipping(step, quantizer, results);
    if (const auto range = is_float(step.result.dtype()) ? std::nullopt : graph::quantization_of(model(), tensor);
        range && !step.is_quantized) {
      // The step looks up a quantized table, and has no node that would be perturbed.
      step.is_quantized = true;
      step.noise = std::max(step.noise, range->scale * std::sqrt(static_cast<double>(found.count) / 3));
      step.peak_noise = std::max(step.peak_noise, range->scale);
    }
    if (step.layers == 0 || found.count < policy::fewest_values_for_step_means || !(step.size > 0)) return step;
    if (step.is_quantized) {
      step.scale_error = std::abs(found.cosine() * std::sqrt(found.test_squares) - step.size);
    } else {
      step.summed_error = summed_difference(expected, got);
      step.summed_noise = least * (summed_difference(expected, expected, 0) + smallest * policy::step_sample_size);
    }
    return step;
  }

  // Masked attention scores are huge, and so is their rounding, but the Softmax that reads them makes them all zero.
  Tensor without_masked(const GraphStep& step, const Tensor& values) const {
    const graph::Model& theirs = task_.reference.model();
    const auto is_softmax = [&](size_t reader) { return theirs.nodes()[reader].op == "Softmax"; };
    if (std::ranges::none_of(theirs.consumers(step.counterpart), is_softmax)) return values;
    std::vector<double> scores = to_doubles(values);
    const std::vector<double> expected = to_doubles(step.expected);
    for (size_t i = 0; i < scores.size(); ++i) {
      if (std::max(scores[i], expected[i]) < -policy::least_masked_score) scores[i] = 0;
    }
    return from_doubles(DType::float32, values.shape(), scores);
  }

  // A tensor that only the test model has, such as one that SmoothQuant has rescaled, is clipped inside a step. That
  // cannot be measured apart, so the step's result may be off by as much as the tensor is.
  void allow_inner_clipping(GraphStep& step, std::optional<size_t> last_quantizer, const Trace& results) const {
    for (const size_t index : step.nodes) {
      const graph::Node& node = model().nodes()[index];
      const Tensor* input = node.op == "QuantizeLinear" ? results.find(node.inputs.at(0)) : nullptr;
      if (input == nullptr || index == last_quantizer) continue;
      GraphStep inner{.expected = *input};
      clip_expected(inner, graph::channel_quantization_written_by(model(), index));
      if (inner.clips_much()) continue;
      step.noise = std::max(step.noise, inner.clipped_error * step.size);
      step.peak_noise = std::max(step.peak_noise, inner.clipped_error * step.size);
    }
  }

  void add_noise(std::vector<GraphStep>& steps, const Trace& perturbed) const {
    for (GraphStep& step : steps) {
      // The noise is what perturbing changes on the trusted runtime. For a conversion that ran the step itself.
      const Tensor& unperturbed = task_.is_conversion ? step.got : step.expected;
      Tensor moved = task_.test.as_real(step.tensor, perturbed.at(step.tensor));
      if (moved.shape() != unperturbed.shape() || moved.shape() != step.expected.shape()) continue;
      if (std::ranges::any_of(step.nodes, [&](size_t node) { return model().nodes()[node].op == "Softmax"; }))
        moved = unmoved_where_masked(moved, unperturbed, step.expected);
      const Statistics found = statistics(without_masked(step, unperturbed), without_masked(step, moved));
      if (step.summed_error > 0) step.summed_noise = std::max(step.summed_noise, summed_difference(unperturbed, moved));
      step.noise = std::max(step.noise, std::sqrt(found.error_squares));
      step.peak_noise = std::max(step.peak_noise, found.max_abs_error);
    }
  }

  const StepTask& task_;
  const Counterparts& counterparts_;
  std::set<std::string> shapes_;
  Tensors fed_;
  std::optional<Perturber> perturber_;
};

}  // namespace

double GraphStep::ratio() const {
  if (error == 0) return 0;
  return std::max({error / noise, peak_error == 0 ? 0 : peak_error / (policy::step_peak_allowance * peak_noise),
                   summed_error == 0 ? 0 : summed_error / summed_noise,
                   policy::scale_error_weight * scale_error / noise});
}

double GraphStep::limit() const {
  if (is_quantized) return is_conversion ? policy::converted_quantized_step_limit : policy::quantized_step_limit;
  return is_conversion ? policy::converted_float_step_limit : policy::float_step_limit;
}

bool GraphStep::clips_much() const {
  return clipped_share > policy::most_clipped_share && clipped_error > policy::most_clipped_error;
}

graph::NodeSet nodes_behind(const graph::Model& model, const std::string& tensor,
                            const std::function<bool(const std::string&)>& is_given) {
  std::set<size_t> nodes;
  for (std::vector<std::string> open = {tensor}; !open.empty();) {
    const auto producer = model.producer(open.back());
    open.pop_back();
    if (!producer || model.nodes()[*producer].constant) continue;
    const graph::Node& node = model.nodes()[*producer];
    if (!nodes.insert(*producer).second) continue;
    for (const std::string& read : node.reads) {
      if (!is_given(read)) open.push_back(read);
    }
  }
  return {nodes.begin(), nodes.end()};
}

StepResults run_steps(const StepTask& task, const Counterparts& counterparts) {
  return StepRunner(task, counterparts).run();
}

}  // namespace twinrun
