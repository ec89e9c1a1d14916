#include "checks/unreached.h"

#include <algorithm>

#include "core/arrays.h"
#include "data/binding.h"
#include "data/seeded.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "metrics/statistics.h"

namespace twinrun {
namespace {

// Only those of the main graph. A condition that depends on no input is not a path that other inputs could take.
std::vector<const graph::Node*> branching_nodes(const graph::Model& model) {
  std::vector<const graph::Node*> found;
  for (const graph::Node& node : model.nodes()) {
    if (node.op == "If" && !model.is_constant(node.inputs.at(0))) found.push_back(&node);
  }
  return found;
}

}  // namespace

CoverageTracker::CoverageTracker(ModelOnBackend test, std::optional<ModelOnBackend> trusted) : test_(std::move(test)) {
  if (!test_.graph || !trusted) return;
  const graph::Model& model = *test_.graph;
  std::vector<std::string> names;
  std::vector<Port> ports;
  for (const graph::Node* node : branching_nodes(model)) {
    const std::string& name = node->inputs[0];
    if (!seen_.try_emplace(name).second || !model.producer(name)) continue;
    names.push_back(name);
    ports.push_back({.name = name, .dtype = DType::boolean});
  }
  if (!names.empty())
    conditions_model_ =
        trusted->with(graph::cut(model, graph::boundary_between(model, {}, names).nodes, model.inputs(), ports));
}

void CoverageTracker::add_conditions(const Tensors& inputs) {
  try {
    Tensors values = adapt(inputs, test_.onnx().inputs(), test_.model);
    if (conditions_model_ && !conditions_) conditions_ = std::make_shared<Runner>(*conditions_model_);
    if (conditions_) std::ranges::copy(conditions_->run(values), std::back_inserter(values));
    for (auto& [name, seen] : seen_) seen.insert(at(values, name).size() > 0 && item(at(values, name), 0) != 0);
  } catch (const Error&) {
    seen_.clear();  // No branch can be said to be untaken once a sample is unknown.
  }
  // A condition that has had both values needs no more runs.
  std::erase_if(seen_, [](const auto& entry) { return entry.second.size() == 2; });
}

void CoverageTracker::add(const Tensors& inputs) {
  for (const NamedTensor& input : inputs) {
    InputUse& use = inputs_[input.name];
    use.was_filled = use.was_filled || input.tensor.size() > 0;
    if (!is_padding_mask(input)) continue;
    const Statistics found = statistics(input.tensor, input.tensor);
    use.is_mask = true;
    use.was_padded = use.was_padded || found.reference_min != 1 || found.reference_max != 1;
  }
  if (!seen_.empty()) add_conditions(inputs);
}

std::vector<Unreached> CoverageTracker::unreached() const {
  std::vector<Unreached> found;
  for (const auto& [name, use] : inputs_) {
    if (!use.was_filled) found.push_back({name, "this input was empty in every sample"});
    if (use.is_mask && !use.was_padded) found.push_back({name, "this mask had no padding in any sample"});
  }
  if (!test_.graph || inputs_.empty()) return found;
  const graph::Model& model = *test_.graph;
  for (const std::string& name : graph::unread_inputs(model))
    found.push_back({name, "the test model never reads this input"});
  for (const graph::Node* node : branching_nodes(model)) {
    const auto seen = seen_.find(node->inputs[0]);
    if (seen != seen_.end())
      found.push_back({node->name, seen->second.contains(true) ? "its else branch was never taken"
                                                               : "its then branch was never taken"});
  }
  return found;
}

}  // namespace twinrun
