#include "layers/onnx/calls.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/fail.h"
#include "graph/facts.h"
#include "layers/layer_status.h"

namespace twinrun {
namespace {

// Gives the layer the nodes that lead to one of these tensors, which all equal a result of that shape. Leaves out the
// nodes that an earlier call has claimed. Returns false if no unclaimed node produces such a tensor.
bool claim_nodes(Layer& layer, const std::vector<std::string>& tensors, const Shape& shape, const graph::Model& model,
                 const Alignment& alignment, std::set<size_t>& claimed) {
  const auto tensor = std::ranges::find_if(tensors, [&](const std::string& name) {
    const auto producer = model.producer(name);
    return producer && !claimed.contains(*producer) && at(alignment.values, name).shape() == shape;
  });
  if (tensor == tensors.end()) return false;
  for (const size_t index : graph::boundary_between(model, {}, {*tensor}).nodes) {
    if (!model.nodes()[index].constant && claimed.insert(index).second)
      layer.nodes.push_back(model.nodes()[index].name);
  }
  const Judgement& judgement = alignment.counterparts.at(*tensor).judgement;
  layer.tensor = *tensor;
  layer.noise_ratio = judgement.ratio;
  layer.max_abs_error = judgement.statistics.max_abs_error;
  layer.relative_l2 = judgement.statistics.relative_l2();
  return true;
}

}  // namespace

CallAlignment::CallAlignment(Aligner& aligner, const Alignment& alignment)
    : record_(read_call_record(aligner.reference_values())) {
  if (calls().empty()) fail_runtime("no call of the model could be seen, as is so with TorchScript");
  for (size_t i = 0; i < calls().size(); ++i) {
    for (const std::string& result : calls()[i].results) producers_[result] = i;
  }
  for (const auto& [name, value] : alignment.values) {
    const auto found = alignment.counterparts.find(name);
    for (size_t i = 0; found != alignment.counterparts.end() && i < found->second.equals.size(); ++i)
      exported_[found->second.equals[i]].push_back(name);
  }
  std::vector<std::string> wrong;
  for (const Pair& pair : aligner.wrong_outputs(alignment.values)) wrong.push_back(result_of_output(pair.reference));
  has_untraced_output_ = std::ranges::count(wrong, "") > 0;
  diverging_ = calls_behind(wrong, {});
}

bool CallAlignment::is_lost(const std::string& value) const {
  return producers_.contains(value) && !exported_.contains(value) && !calls()[producers_.at(value)].from_shapes;
}

bool CallAlignment::is_first_to_diverge(size_t call) const {
  return std::ranges::none_of(calls()[call].reads, [&](const auto& read) { return is_lost(read); });
}

std::vector<std::string> CallAlignment::exported(const std::string& value) const {
  return exported_.contains(value) ? exported_.at(value) : std::vector<std::string>{};
}

std::string CallAlignment::result_of_output(const std::string& output) const {
  return record_.outputs.contains(output) ? record_.outputs.at(output) : "";
}

std::set<size_t> CallAlignment::calls_behind(std::vector<std::string> values, std::set<size_t> found) const {
  while (!values.empty()) {
    const std::string value = values.back();
    values.pop_back();
    if (is_lost(value) && found.insert(producers_.at(value)).second)
      std::ranges::copy(calls()[producers_.at(value)].reads, std::back_inserter(values));
  }
  return found;
}

graph::NodeSet first_nodes_after(const graph::Model& model, const Alignment& alignment,
                                 const std::vector<std::string>& values) {
  const std::set<std::string> shapes = graph::shape_tensors(model);
  graph::NodeSet computing = alignment.diverging;
  std::erase_if(computing, [&](size_t index) { return shapes.contains(model.nodes()[index].outputs.front()); });
  const auto has_value = [&](const std::string& read) {
    const auto found = alignment.counterparts.find(read);
    return found != alignment.counterparts.end() &&
           std::ranges::find_first_of(found->second.equals, values) != found->second.equals.end();
  };
  const auto is_sound = [&](const std::string& read) {
    return model.is_constant(read) || shapes.contains(read) || alignment.counterparts.contains(read);
  };
  graph::NodeSet nodes;
  for (const size_t index : computing) {
    const auto& reads = model.nodes()[index].reads;
    if (std::ranges::any_of(reads, has_value) && (nodes.empty() || std::ranges::all_of(reads, is_sound)))
      nodes.push_back(index);
  }
  if (nodes.empty() && !alignment.diverging.empty())
    nodes = {(computing.empty() ? alignment.diverging : computing).front()};
  return nodes;
}

std::vector<Layer> call_layers(const GraphPair& models, const Tensors& inputs, const Settings& settings) {
  Aligner aligner(models, inputs, settings);
  const graph::Model& model = aligner.test().onnx();
  const Alignment alignment = aligner.align({});
  const CallAlignment aligned(aligner, alignment);
  std::vector<Layer> layers;
  std::set<size_t> claimed;
  for (size_t index = 0; index < aligned.calls().size(); ++index) {
    const Call& call = aligned.calls()[index];
    Layer layer{.description = call.source.call, .max_abs_error = NAN, .relative_l2 = NAN, .source = call.source};
    LayerStatus status = LayerStatus::no_node;
    for (const std::string& result : call.results) {
      const Shape& shape = at(aligner.reference_values(), result).shape();
      if (claim_nodes(layer, aligned.exported(result), shape, model, alignment, claimed)) status = LayerStatus::ok;
    }
    if (aligned.diverging().contains(index))
      status = aligned.is_first_to_diverge(index) ? LayerStatus::made : LayerStatus::inherited;
    if (status == LayerStatus::made) {
      layer.nodes.clear();
      for (const size_t node : first_nodes_after(model, alignment, call.reads))
        layer.nodes.push_back(model.nodes()[node].name);
    }
    layer.status = to_string(status);
    if (!layer.nodes.empty()) layer.node = layer.nodes.back();
    layers.push_back(layer);
  }
  return layers;
}

}  // namespace twinrun
