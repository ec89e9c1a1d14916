#include "timing/layer_costs.h"

#include <algorithm>
#include <span>

#include "graph/cut.h"
#include "graph/describe.h"
#include "graph/operators.h"
#include "graph/scope.h"
#include "graph/tidy.h"

namespace twinrun {
namespace {

// Runtimes name a kernel after a node or a tensor and append suffixes, so these are stripped one by one until a name
// matches.
std::optional<size_t> node_named(const graph::Model& model, const std::map<std::string, size_t>& nodes,
                                 std::string name) {
  if (name.starts_with("fused ")) name.erase(0, 6);
  for (size_t end = name.size(); end != 0 && end != name.npos; end = name.find_last_of("_/.: ", end - 1)) {
    name.resize(end);
    if (nodes.contains(name)) return nodes.at(name);
    if (const auto producer = model.producer(name)) return producer;
  }
  return std::nullopt;
}

// A fused kernel may be named after its last node, but its time belongs to the convolution or matrix product at its
// start.
size_t matmul_or_conv_before(const graph::Model& model, size_t node) {
  constexpr int longest_fusion = 6;
  std::optional<size_t> at = node;
  for (int steps = 0; at && steps < longest_fusion; ++steps) {
    const graph::Node& seen = model.nodes()[*at];
    if (graph::is_matmul_or_conv(seen)) return *at;
    const auto input = std::ranges::find_if(seen.reads, [&](const auto& read) { return !model.is_constant(read); });
    at = input == seen.reads.end() ? std::nullopt : model.producer(*input);
  }
  return node;
}

bool is_matmul_or_conv_kernel(const std::string& kernel) {
  return kernel.find("Convert") == kernel.npos &&
         std::ranges::any_of(std::array{"Conv", "Gemm", "MatMul", "FullyConnected"},
                             [&](const char* word) { return kernel.find(word) != kernel.npos; });
}

// TensorRT fuses a convolution with the nodes that quantize its weights, and lists those first. The nodes of one such
// kernel follow its entry, with the same kernel and no time.
std::optional<size_t> fused_matmul_or_conv(const graph::Model& model, const std::map<std::string, size_t>& nodes,
                                           std::span<const LayerTime> layers) {
  for (const LayerTime& layer : layers) {
    if (layer.kernel != layers.front().kernel || (&layer != layers.data() && layer.seconds != 0)) break;
    const auto node = nodes.find(layer.name);
    if (node != nodes.end() && graph::is_matmul_or_conv(model.nodes()[node->second])) return node->second;
  }
  return std::nullopt;
}

}  // namespace

std::vector<LayerCost> layer_costs(const ModelOnBackend& side, const Tensors& inputs, size_t runs) {
  const ModelOnBackend named =
      side.graph ? side.with(graph::with_named_nodes(graph::inlined(*side.graph).value_or(*side.graph))) : side;
  std::map<std::string, size_t> nodes;
  for (size_t i = 0; named.graph && i < named.graph->nodes().size(); ++i) nodes[named.graph->nodes()[i].name] = i;
  std::map<std::string, LayerCost> costs;
  const auto layers = Runner(named.with(side.backend->capabilities().profiles.value())).profile(inputs, runs);
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerTime& layer = layers[i];
    if (layer.seconds == 0) continue;
    // A compiled model has no graph, but its layers keep the names that the exporter gave to the nodes.
    const std::string scope = graph::scope_from_name(layer.name);
    LayerCost cost{.node = layer.name, .description = (scope.empty() ? layer.name : scope) + ": " + layer.kernel};
    if (named.graph) {
      auto node = layer.kernel.starts_with("Reorder") ? std::nullopt : node_named(*named.graph, nodes, layer.name);
      if (const auto fused = fused_matmul_or_conv(*named.graph, nodes, std::span(layers).subspan(i))) node = fused;
      // OpenVINO invents a name for a Conv with a folded batch norm. The next entry, which has no time, is a node that
      // was fused into it and so identifies it.
      const bool has_fused =
          i + 1 < layers.size() && layers[i + 1].seconds == 0 && is_matmul_or_conv_kernel(layer.kernel);
      if (!node && has_fused) node = node_named(*named.graph, nodes, layers[i + 1].name);
      if (node && is_matmul_or_conv_kernel(layer.kernel)) node = matmul_or_conv_before(*named.graph, *node);
      cost = node ? LayerCost{named.graph->nodes()[*node].name, graph::describe(*named.graph, *node)}
                  : LayerCost{"", layer.kernel + ", of the runtime's own making"};
    }
    costs.try_emplace(cost.node + "\n" + cost.description, cost).first->second.ms += 1000 * layer.seconds;
  }
  std::vector<LayerCost> list;
  for (const auto& [key, cost] : costs) list.push_back(cost);
  std::ranges::stable_sort(list, std::greater(), &LayerCost::ms);
  return list;
}

}  // namespace twinrun
