#include "graph/blocks.h"

#include <algorithm>

#include "core/arrays.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

// A block starts only at weights of at least this share of its size. In a perturbed model a layer's bias is read after
// its weights are, and a block that started there would be handed those.
constexpr uint64_t least_share_to_start = 64;

// The large weights behind the node's constants that are not among `seen` yet.
uint64_t new_weight_bytes(const Model& model, size_t node, std::set<std::string>& seen) {
  uint64_t bytes = 0;
  for (const std::string& read : model.nodes()[node].reads) {
    if (!model.is_constant(read) || !seen.insert(read).second) continue;
    if (const auto stored = model.storage().extents.find(read); stored != model.storage().extents.end())
      bytes += stored->second.size;
    if (const auto producer = model.producer(read)) bytes += new_weight_bytes(model, *producer, seen);
  }
  return bytes;
}

// Only a tensor can pass between blocks. The types after an operator that ONNX does not know cannot be inferred.
bool can_pass(const Model& model, const Node& node, const std::string& result) {
  const bool makes_other = node.op.find("Sequence") != node.op.npos || node.op == "Optional";
  return (!makes_other || node.op == "SequenceAt" || node.op == "ConcatFromSequence") &&
         model.port(result).unsupported_type.empty();
}

std::vector<NodeSet> divided(const Model& model, uint64_t most_bytes) {
  std::vector<NodeSet> blocks(1);
  std::set<std::string> seen;
  uint64_t bytes = 0;
  size_t earliest_start = 0;
  for (const size_t index : live_nodes(model)) {
    uint64_t more = new_weight_bytes(model, index, seen);
    if (bytes > 0 && bytes + more > most_bytes && more * least_share_to_start >= most_bytes &&
        index >= earliest_start) {
      blocks.emplace_back();
      seen.clear();
      bytes = 0;
      more = new_weight_bytes(model, index, seen);
    }
    bytes += more;
    blocks.back().push_back(index);
    const Node& node = model.nodes()[index];
    for (const std::string& result : node.outputs) {
      if (!model.consumers(result).empty() && !can_pass(model, node, result))
        earliest_start = std::max(earliest_start, std::ranges::max(model.consumers(result)) + 1);
    }
  }
  return blocks;
}

}  // namespace

std::vector<Boundary> blocks_of(const Model& model, uint64_t most_bytes) {
  const NodeSet live = live_nodes(model);
  std::vector<Boundary> blocks;
  std::vector<std::string> known;
  for (const NodeSet& nodes : divided(model, most_bytes)) {
    const auto is_later = [&](size_t reader) {
      return reader > nodes.back() && std::ranges::binary_search(live, reader);
    };
    std::vector<std::string> results;
    for (const size_t index : nodes) {
      for (const std::string& result : model.nodes()[index].outputs) {
        if (!result.empty() && (model.is_output(result) || std::ranges::any_of(model.consumers(result), is_later)))
          results.push_back(result);
      }
    }
    for (const Port& output : blocks.empty() ? model.outputs() : std::vector<Port>()) {
      if (model.is_constant(output.name)) results.push_back(output.name);
    }
    blocks.push_back(boundary_between(model, known, results));
    known.insert(known.end(), results.begin(), results.end());
  }
  return blocks;
}

}  // namespace twinrun::graph
