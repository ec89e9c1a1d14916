#include "repair/runtime_repairs.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"
#include "graph/editing/rewrites.h"

namespace twinrun::repair {
namespace {

// A group has at most this many kinds of edge that are tried alone.
constexpr size_t most_single_edges = 8;

// Nodes that change no value, and that optimisers do not look through. ONNX Runtime keeps the first, and OpenVINO
// removes it.
enum class Barrier { max_of_one, max_of_two };

graph::NodeSet nodes_named(const graph::Model& model, const std::vector<std::string>& names) {
  graph::NodeSet nodes;
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    if (std::ranges::count(names, model.nodes()[i].name) > 0) nodes.push_back(i);
  }
  return nodes;
}

struct Edge {
  graph::Operand operand;
  std::string kind;  // The same for the same edge in each place of a fault.
};

// The edges between the nodes, or with `around` those that enter and leave them.
std::vector<Edge> edges_of(const graph::Model& model, const graph::NodeSet& nodes, bool around) {
  std::vector<Edge> edges;
  for (size_t reader = 0; reader < model.nodes().size(); ++reader) {
    const graph::Node& node = model.nodes()[reader];
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const auto writer = model.producer(node.inputs[input]);
      if (!writer || model.is_constant(node.inputs[input])) continue;
      const bool reads = std::ranges::binary_search(nodes, reader);
      const bool writes = std::ranges::binary_search(nodes, *writer);
      if (around ? reads != writes : reads && writes)
        edges.push_back({{reader, input}, fmt::format("{} {} {}", model.nodes()[*writer].op, node.op, input)});
    }
  }
  return edges;
}

std::optional<Change> put_barriers(graph::Draft& draft, const std::vector<Edge>& edges, Barrier barrier) {
  if (edges.empty()) return std::nullopt;
  std::vector<std::string> places;
  for (const auto& [operand, kind] : edges) {
    const graph::Node& reader = draft.node(operand.node);
    const std::string& tensor = reader.inputs[operand.input];
    draft.name_after(reader.name + "_apart");
    draft.set_input(operand, draft.add("Max", std::vector(barrier == Barrier::max_of_one ? 1 : 2, tensor)));
    places.push_back(fmt::format("'{}' and '{}'", draft.node(*draft.model().producer(tensor)).name, reader.name));
  }
  return Change{
      RepairKind::keep_apart,
      fmt::format("Put a Max, which changes no value, between {}{}, so that they are not fused.", places.front(),
                  places.size() > 1 ? fmt::format(" and in {}", counted(places.size() - 1, "more place")) : "")};
}

// The edges of the kind that comes `rank`th, or all of them if `rank` is absent. The latter is left out where it would
// be the former again.
std::vector<Edge> chosen_edges(std::vector<Edge> edges, std::optional<size_t> rank) {
  std::vector<std::string> kinds;
  for (const Edge& edge : edges) {
    if (std::ranges::count(kinds, edge.kind) == 0) kinds.push_back(edge.kind);
  }
  if (rank ? *rank >= kinds.size() : kinds.size() < 2) return {};
  if (rank) std::erase_if(edges, [&](const Edge& edge) { return edge.kind != kinds[*rank]; });
  return edges;
}

void add_barriers(Candidates& candidates, const std::vector<std::string>& names, bool around) {
  for (const Barrier barrier : {Barrier::max_of_one, Barrier::max_of_two}) {
    for (size_t rank = 0; rank <= most_single_edges; ++rank) {
      candidates.emplace_back([=](graph::Draft& draft) {
        const std::vector<Edge> edges = edges_of(draft.model(), nodes_named(draft.model(), names), around);
        return put_barriers(draft, chosen_edges(edges, rank < most_single_edges ? std::optional(rank) : std::nullopt),
                            barrier);
      });
    }
  }
}

void add_rewrites(Candidates& candidates, const std::vector<std::string>& names) {
  for (const graph::Rewrite& rewrite : graph::rewrite_table()) {
    candidates.emplace_back([names, &rewrite](graph::Draft& draft) -> std::optional<Change> {
      std::vector<std::string> rewritten;
      std::string op;
      for (const size_t index : nodes_named(draft.model(), names)) {
        const graph::Node& node = draft.node(index);
        if (!node.domain.empty() || (!rewrite.ops.empty() && std::ranges::count(rewrite.ops, node.op) == 0)) continue;
        draft.name_after(node.name);
        if (!rewrite.apply(draft, index)) return std::nullopt;
        op = rewritten.empty() || op == node.op ? node.op : "nodes";
        rewritten.push_back(node.name);
      }
      if (rewritten.empty()) return std::nullopt;
      return Change{RepairKind::rewrite, fmt::format("Wrote the {} {} {}.", op, quoted_list(rewritten), rewrite.text)};
    });
  }
}

}  // namespace

Candidates fusion_repairs(const std::vector<std::string>& nodes) {
  Candidates candidates;
  add_barriers(candidates, nodes, false);
  add_rewrites(candidates, nodes);
  add_barriers(candidates, nodes, true);
  return candidates;
}

Candidates kernel_repairs(const std::vector<std::string>& nodes) {
  Candidates candidates;
  add_rewrites(candidates, nodes);
  add_barriers(candidates, nodes, true);
  return candidates;
}

}  // namespace twinrun::repair
