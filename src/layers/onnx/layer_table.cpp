#include "layers/onnx/layer_table.h"

#include <algorithm>
#include <future>

#include "core/arrays.h"
#include "core/parallel.h"
#include "core/progress.h"
#include "data/binding.h"
#include "execution/tensor_recorder.h"
#include "graph/describe.h"
#include "layers/layer_status.h"
#include "verdict/perturber.h"

namespace twinrun {
namespace {

Layer layer_of(const graph::Model& model, const std::string& tensor, const Tensors& values) {
  const size_t node = model.producer(tensor).value_or(0);
  return {.node = model.nodes()[node].name, .description = graph::describe(model, node, values), .tensor = tensor};
}

// The status of a layer of one model on two back ends, from its two ratios.
LayerStatus status_by_ratios(const Layer& layer, const MatchRule& rule) {
  if (layer.own_noise_ratio > rule.limit()) return LayerStatus::made;
  return layer.noise_ratio > rule.limit() ? LayerStatus::inherited : LayerStatus::ok;
}

// Compares the layers of one model on two back ends. Only one sample's tensors are held at a time.
class LayerStream {
 public:
  LayerStream(const ModelOnBackend& reference, const ModelOnBackend& test, const MatchRule& rule,
              const Settings& settings)
      : reference_(reference),
        rule_(rule.for_inner_tensors()),
        settings_(settings),
        tensors_(graph::inner_tensors(reference.onnx())),
        totals_(tensors_.size()),
        noise_shares_(tensors_.size()) {
    const ModelOnBackend exposed = expose_all(reference);
    test_ =
        std::async(std::launch::async, [side = test.with(exposed.onnx())] { return std::make_shared<Runner>(side); });
    perturber_ = std::make_unique<Perturber>(exposed, exposed, settings);
    perturber_->open(rule_.precision);
    // Where the perturber with its noise turned off gives the reference's own results, it is used for those too. That
    // saves another process with every tensor exposed.
    if (!perturber_->shares_baseline() || !perturber_->obstacle().reason.empty())
      reference_runner_ = std::make_unique<Runner>(exposed);
  }

  std::vector<Layer> run(const Samples& samples) {
    std::optional<size_t> worst_sample;
    size_t most_failures = 0;
    for (size_t index = 0; index < samples.size(); ++index) {
      report_progress(settings_.progress, "Comparing layers", index, samples.size());
      if (const size_t failures = add(samples.at(index).tensors); failures > most_failures) {
        most_failures = failures;
        worst_sample = index;
      }
    }
    perturber_.reset();
    reference_runner_.reset();
    if (worst_sample) measure_own_errors(samples.at(*worst_sample).tensors);
    for (size_t i = 0; i < layers_.size(); ++i) {
      Layer& layer = layers_[i];
      layer.relative_l2 = totals_[i].relative_l2();
      if (layer.max_abs_error == 0 && layer.noise_ratio > 0)
        layer.max_abs_error = layer.relative_l2 =
            NAN;  // It failed without a measurable error, as when the shapes differ.
      layer.status = to_string(status_by_ratios(layer, rule_));
    }
    return layers_;
  }

 private:
  Tensors run_reference(const Tensors& inputs) {
    if (!reference_runner_) {
      if (auto outputs = perturber_->run(inputs, {})) return std::move(*outputs);
      reference_runner_ = std::make_unique<Runner>(expose_all(reference_));
    }
    return reference_runner_->run(inputs);
  }

  // A layer's noise stays in proportion to the layer's values from sample to sample. So the last measurement is scaled
  // to this sample, and the noise is measured again only if the error then comes near the limit.
  Judgement judge_layer(size_t index, const NamedTensor& expected, const Tensor& got, const Statistics& found,
                        Noise& noise) {
    const auto size_of = [](const Statistics& of) {
      return Band{.l2 = std::sqrt(of.reference_squares), .peak = of.reference_peak()};
    };
    if (const Band& share = noise_shares_[index]; share.l2 > 0 && expected.tensor.shape() == got.shape()) {
      const Band size = size_of(found);
      const double ratio = std::max(std::sqrt(found.error_squares) / (share.l2 * size.l2),
                                    found.max_abs_error / (share.peak * size.peak));
      if (found.nonfinite_unequal == 0 && ratio <= policy::near_limit_share * rule_.limit())
        return {.ratio = ratio, .statistics = found};
    }
    Judgement judgement = judge(expected, got, noise, rule_, policy::layer_noise_runs);
    if (const Band size = size_of(judgement.statistics);
        size.l2 > 0 && is_float(got.dtype()) && noise.is_measured(expected.name)) {
      const Band measured = noise.of(expected.name, expected.tensor).bands.back();
      noise_shares_[index] = {.l2 = measured.l2 / size.l2, .peak = measured.peak / size.peak};
    }
    return judgement;
  }

  // Returns how many layers fail.
  size_t add(const Tensors& inputs) {
    auto running = std::async(std::launch::async, [&] { return test_.get()->run(inputs); });
    Tensors expected = run_reference(inputs);
    Noise noise(rule_.precision, *perturber_, inputs);
    noise.set_reference(expected, true);
    if (layers_.empty()) noise.add_run();
    const Tensors got = running.get();
    if (layers_.empty()) {
      std::ranges::copy(inputs, std::back_inserter(expected));
      for (const std::string& tensor : tensors_) layers_.push_back(layer_of(reference_.onnx(), tensor, expected));
    }
    const TensorIndex expected_by_name(expected);
    const TensorIndex got_by_name(got);
    std::vector<Statistics> found(tensors_.size());
    parallel_for(tensors_.size(), [&](size_t i) {
      const Tensor& right = expected_by_name.at(tensors_[i]);
      if (const Tensor& own = got_by_name.at(tensors_[i]); noise_shares_[i].l2 > 0 && own.shape() == right.shape())
        found[i] = statistics(right, own);
    });
    size_t failures = 0;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const std::string& name = tensors_[i];
      const Judgement judgement =
          judge_layer(i, {name, expected_by_name.at(name)}, got_by_name.at(name), found[i], noise);
      layers_[i].noise_ratio = std::max(layers_[i].noise_ratio.value_or(0), judgement.ratio);
      layers_[i].max_abs_error = std::max(layers_[i].max_abs_error, judgement.statistics.max_abs_error);
      accumulate(totals_[i], judgement.statistics);
      failures += judgement.passed ? 0 : 1;
    }
    return failures;
  }

  // Runs every node once more on the reference, on the inputs that it had on the test side. The node then ran on the
  // same inputs on both sides, so any difference is its own.
  void measure_own_errors(const Tensors& inputs) {
    const graph::Model& model = reference_.onnx();
    Tensors values = adapt(inputs, model.inputs(), reference_.model);
    for (NamedTensor& named : test_.get()->run(inputs)) {
      if (model.producer(named.name) && !model.is_constant(named.name)) values.push_back(std::move(named));
    }
    test_ = {};
    Tensors fed;
    for (const auto& [name, value] : values) fed.push_back({graph::fed_name(name), value});
    const ModelOnBackend alone = reference_.with(graph::isolated(model, graph::live_nodes(model), values));
    const Tensors expected = Runner(alone).run(fed);
    Perturber perturber(alone, alone, settings_);
    Noise noise(rule_.precision, perturber, fed);
    noise.set_reference(expected, true);
    const TensorIndex expected_by_name(expected);
    const TensorIndex got_by_name(values);
    for (Layer& layer : layers_) {
      layer.own_noise_ratio = judge({layer.tensor, expected_by_name.at(layer.tensor)}, got_by_name.at(layer.tensor),
                                    noise, rule_, policy::layer_noise_runs)
                                  .ratio;
    }
  }

  ModelOnBackend reference_;
  MatchRule rule_;
  const Settings& settings_;
  std::vector<std::string> tensors_;
  std::vector<Statistics> totals_;
  std::vector<Band> noise_shares_;  // Each layer's last measured noise, relative to the size of its values.
  std::vector<Layer> layers_;
  std::shared_future<std::shared_ptr<Runner>> test_;  // It loads while the reference makes its first runs.
  std::unique_ptr<Runner> reference_runner_;          // Null while the perturber gives the reference's results.
  std::unique_ptr<Perturber> perturber_;
};

}  // namespace

std::vector<Layer> layers_on_two_runtimes(const GraphPair& sides, const Samples& samples, const Settings& settings) {
  return LayerStream(sides.reference, sides.test, sides.rule, settings).run(samples);
}

std::vector<Layer> aligned_layers(const GraphPair& models, const Tensors& inputs, const Settings& settings) {
  Aligner aligner(models, inputs, settings);
  const Alignment alignment = aligner.align({});
  const graph::Model& model = aligner.test().onnx();
  const auto is_diverging = [&](const std::string& tensor) {
    const auto producer = model.producer(tensor);
    return producer && std::ranges::binary_search(alignment.diverging, *producer);
  };
  std::vector<Layer> layers;
  for (const std::string& tensor : graph::inner_tensors(model)) {
    Layer& layer = layers.emplace_back(layer_of(model, tensor, alignment.values));
    std::optional<Judgement> judgement;
    if (const auto reference_name = aligner.paired_output(tensor).value_or(tensor); is_diverging(tensor)) {
      const bool inherits = std::ranges::any_of(model.nodes()[model.producer(tensor).value_or(0)].reads, is_diverging);
      layer.status = to_string(inherits ? LayerStatus::inherited : LayerStatus::made);
      if (find(aligner.reference_values(), reference_name) != nullptr)
        judgement = aligner.judge_against(reference_name, at(alignment.values, tensor));
    } else if (alignment.counterparts.contains(tensor)) {
      layer.status = to_string(LayerStatus::ok);
      judgement = alignment.counterparts.at(tensor).judgement;
    } else {
      layer.status = to_string(LayerStatus::no_counterpart);
    }
    layer.max_abs_error = judgement ? judgement->statistics.max_abs_error : NAN;
    layer.relative_l2 = judgement ? judgement->statistics.relative_l2() : NAN;
    if (judgement) layer.noise_ratio = judgement->ratio;
  }
  return layers;
}

}  // namespace twinrun
