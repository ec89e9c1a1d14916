#include "execution/flattened.h"

#include "execution/runner.h"
#include "graph/control_flow.h"

namespace twinrun {
namespace {

// A search holds every tensor of the model in memory.
constexpr size_t most_flattened_nodes = 20000;

}  // namespace

Flattened flattened(const ModelOnBackend& side, const Tensors& inputs) {
  Flattened flat{side};
  try {
    while (const auto finder = graph::path_finder(flat.side.onnx())) {
      const graph::Model model = flat.side.onnx();
      graph::Paths paths = graph::paths_from(model, Runner(side.with(*finder)).run(inputs));
      size_t size = model.nodes().size();
      std::erase_if(paths, [&](const auto& entry) {
        const size_t more = graph::inlined_size(model, entry.first, entry.second);
        const bool stays = (more == 0 && model.nodes()[entry.first].op == "Loop") || size + more > most_flattened_nodes;
        size += stays ? 0 : more;
        return stays;
      });
      if (paths.empty()) break;
      flat.side = side.with(graph::with_bodies_inlined(model, paths));
      for (const auto& [node, path] : paths) flat.paths.push_back(path);
    }
    if (!flat.paths.empty()) Runner(flat.side).run(inputs);
    return flat;
  } catch (const Error&) {
    return {side};
  }
}

}  // namespace twinrun
