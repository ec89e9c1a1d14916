#include "execution/footprint.h"

#include <algorithm>
#include <cmath>

#include "execution/memory_budget.h"
#include "execution/streaming.h"
#include "graph/facts.h"
#include "runtime/remote.h"

namespace twinrun {
namespace {

constexpr uint64_t large_model_bytes = 64 << 20;
// A worker that is quick to start ends with a model of this size. Below it, its memory speeds up the next load.
constexpr uint64_t most_idle_model_bytes = 128 << 20;
// A worker that is slow to start stays, unless its model takes more than this share of the budget.
constexpr uint64_t budget_per_idle_worker = 16;

}  // namespace

uint64_t stored_bytes(const ModelOnBackend& side) {
  if (side.graph) return graph::weight_bytes(*side.graph);
  uint64_t bytes = 0;
  for (const fs::path& file : side.files()) bytes += fs::is_regular_file(file) ? fs::file_size(file) : 0;
  return bytes;
}

uint64_t whole_bytes(const ModelOnBackend& side) { return 2 * stored_bytes(side); }

bool is_large(const ModelOnBackend& side) { return stored_bytes(side) >= large_model_bytes; }

// Cuts that share one file of weights are much faster to write and load. An optimiser may treat external weights
// differently from embedded ones, so a back end that optimises gets a cut as a single file, if one can hold it.
bool shares_weights(const ModelOnBackend& side) {
  const Capabilities capabilities = side.backend->capabilities();
  if (side.leaves_weights_mapped) return true;
  if (!side.derived || !side.derived_files || !capabilities.maps_weight_files) return false;
  const std::vector<Option>& levels = capabilities.optimizer_levels;
  return capabilities.follows_graph || (!levels.empty() && std::ranges::count(side.overrides, levels.back()) > 0) ||
         stored_bytes(side) > graph::largest_single_file;
}

uint64_t loaded_bytes(const ModelOnBackend& side) {
  const Capabilities capabilities = side.backend->capabilities();
  if (!capabilities.runs_in_worker || !capabilities.loads_file || !capabilities.keeps_process || is_remote(side.spec) ||
      is_streamed(side))
    return 0;
  return side.leaves_weights_mapped ? stored_bytes(side) : whole_bytes(side);
}

// A token's tensors grow with the width times the depth, and the weights with the width squared times the depth. At the
// usual ratio of the two, that is a power of 2/3. The factor is measured: all traces of a 7B model take 100 MB a token.
size_t tokens_whose_traces_fit(const ModelOnBackend& reference, const ModelOnBackend& test) {
  constexpr double factor = 18;
  const uint64_t budget = reference.memory->bytes();
  const uint64_t room = budget - std::min(budget, loaded_bytes(test) > 0 ? stored_bytes(test) : 0);
  const double per_token = factor * std::pow(static_cast<double>(stored_bytes(reference) + 1), 2.0 / 3);
  return static_cast<size_t>(static_cast<double>(room) / per_token);
}

bool should_end_worker(const ModelOnBackend& side) {
  return (side.backend->capabilities().loads_fast && stored_bytes(side) >= most_idle_model_bytes) ||
         loaded_bytes(side) > side.memory->bytes() / budget_per_idle_worker;
}

}  // namespace twinrun
