#include "verdict/perturber.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "execution/streaming.h"
#include "graph/facts.h"
#include "graph/perturb.h"
#include "model/format.h"
#include "verdict/error_profile.h"

namespace twinrun {
namespace {

// A PyTorch model may use dropout or keep state. Its changes from run to run would be taken for rounding noise, and
// would hide faults. An ONNX graph is searched for random operators instead.
void check_repeatable(Runner& runner, const Tensors& inputs) {
  if (runner.side().graph) return;
  const Tensors first = runner.run(inputs, Rounding{});
  for (const auto& [name, again] : runner.run(inputs, Rounding{})) {
    const Tensor& before = at(first, name);
    if (before.shape() != again.shape() ||
        noise_ratio_of(error_profile(before, before, again), stated_bound(before, precision_of(before.dtype()))) > 1) {
      fail_runtime("it gives another answer each time that it is run");
    }
  }
}

}  // namespace

Perturber::Perturber(const ModelOnBackend& reference, const ModelOnBackend& subject, const Settings& settings)
    : seed_(settings.seed) {
  const Capabilities capabilities = reference.backend->capabilities();
  const bool own_model = &reference == &subject;
  if (capabilities.perturbation == Perturbation::own_hooks && own_model) {
    side_ = reference;
  } else if (capabilities.perturb_layers && own_model && is_own_format(reference.model, capabilities)) {
    side_ = reference.with(*capabilities.perturb_layers);
  } else if (!subject.graph) {
    obstacle_.reason = "it is not ONNX, PyTorch or an IR";
  } else if (graph::has_randomness(*subject.graph)) {
    obstacle_.reason = "it draws random numbers";
    mutes_randomness_ =
        own_model && capabilities.perturbation == Perturbation::graph_operator && capabilities.follows_graph;
    if (mutes_randomness_) side_ = reference;
  } else if (capabilities.perturbation == Perturbation::graph_operator) {
    side_ = reference.with_model_of(subject);
    if (!capabilities.optimizer_levels.empty()) side_->overrides.push_back(capabilities.optimizer_levels.back());
    shares_baseline_ = capabilities.follows_graph && own_model;
  } else {
    side_ = on_plain_runtime(subject, settings);
  }
}

Runner* Perturber::runner_for(bool weights) {
  if (!side_) return nullptr;
  weights = weights && side_->graph;
  try {
    if (!runners_.contains(weights))
      runners_.try_emplace(weights, side_->graph ? side_->with(graph::perturbed(*side_->graph, weights)) : *side_);
    return &runners_.at(weights);
  } catch (const Error& error) {
    obstacle_.keep(error);
    side_.reset();
    return nullptr;
  }
}

bool Perturber::is_streamed() const { return side_ && twinrun::is_streamed(*side_); }

void Perturber::open(Precision precision) { runner_for(precision > Precision::fp32); }

std::optional<Tensors> Perturber::run(const Tensors& inputs, const Rounding& rounding) {
  auto outputs = run_all({inputs}, rounding);
  return outputs ? std::optional(std::move(outputs->front())) : std::nullopt;
}

std::optional<std::vector<Tensors>> Perturber::run_all(const std::vector<Tensors>& inputs, const Rounding& rounding) {
  // A run without noise can use whichever of the two models is loaded.
  const bool weights = rounding.unit == 0 ? runners_.contains(true) : rounding.unit > rounding_unit(Precision::fp32);
  Runner* runner = runner_for(weights);
  if (runner == nullptr) return std::nullopt;
  try {
    if (!has_run_) check_repeatable(*runner, inputs.front());
    std::vector<Tensors> outputs = runner->run_all(inputs, std::vector(inputs.size(), rounding));
    has_run_ = true;
    return outputs;
  } catch (const Error& error) {
    // Noise can make a single sample fail, as when it leaves no detections, and later samples may still work. If the
    // very first run fails, the model is taken to be one that cannot be perturbed.
    obstacle_.keep(error);
    if (!has_run_) {
      close();
      side_.reset();
    }
    return std::nullopt;
  }
}

}  // namespace twinrun
