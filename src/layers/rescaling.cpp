#include "layers/rescaling.h"

#include <algorithm>

namespace twinrun {
namespace {

// Returns whether a failing layer follows the tensor, and then adds the tensor to `between`.
bool leads_to_failure(const std::string& tensor, const std::vector<LayerPair>& layers, const Trace& test, size_t depth,
                      std::set<std::string>& between) {
  bool reaches = false;
  for (const LayerPair& next : depth < policy::counterpart_search_depth ? layers : std::span<const LayerPair>()) {
    if (std::ranges::count(next.starts, tensor) == 0) continue;
    reaches =
        next.fails() ||
        (count_weighted(test, next.nodes) == 0 && leads_to_failure(next.tensor, layers, test, depth + 1, between)) ||
        reaches;
  }
  if (reaches) between.insert(tensor);
  return reaches;
}

}  // namespace

std::set<std::string> tensors_between_failures(const std::vector<LayerPair>& layers, const Trace& test) {
  std::set<std::string> between;
  for (const LayerPair& layer : layers) {
    if (layer.fails()) leads_to_failure(layer.tensor, layers, test, 0, between);
  }
  return between;
}

bool undoes_its_faults(const LayerPair& merged, const std::vector<LayerPair>& parts, const Trace& test) {
  double worst = 0;
  for (const LayerPair& part : parts) {
    if (!part.fails() || !std::ranges::binary_search(merged.nodes, part.nodes.back())) continue;
    if (worst > 0 && count_weighted(test, part.nodes) > 0) return true;
    worst = std::max(worst, part.error / part.size);
  }
  return worst == 0 || policy::cure_factor * merged.error <= worst * merged.size;
}

}  // namespace twinrun
