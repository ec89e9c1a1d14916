#include "execution/partial_run.h"

#include "core/arrays.h"
#include "execution/runner.h"
#include "graph/cut.h"

namespace twinrun {

Port open_port(const NamedTensor& named) {
  return {.name = named.name, .dtype = named.tensor.dtype(), .axes = std::vector<Axis>(named.tensor.shape().size())};
}

Tensors run_from(const ModelOnBackend& side, const Tensors& given, const Tensors& values,
                 const std::vector<std::string>& outputs) {
  const TensorIndex recorded(values);
  const TensorIndex fed(given);
  Tensors results;
  std::vector<std::string> wanted;
  for (const std::string& name : outputs) {
    if (const Tensor* known = fed.find(name)) {
      results.push_back({name, *known});
    } else {
      wanted.push_back(name);
    }
  }
  if (wanted.empty()) return results;
  const graph::Model& model = side.onnx();
  const graph::Boundary part = graph::boundary_between(model, names_of(given), wanted);
  Tensors inputs;
  std::vector<Port> input_ports;
  for (const std::string& name : part.inputs) {
    const Tensor* known = fed.find(name);
    input_ports.push_back(port_of(inputs.emplace_back(name, known != nullptr ? *known : recorded.at(name))));
  }
  std::vector<Port> output_ports;
  output_ports.reserve(wanted.size());
  for (const std::string& name : wanted) output_ports.push_back(open_port({name, recorded.at(name)}));
  for (NamedTensor& result : Runner(side.with(graph::cut(model, part.nodes, input_ports, output_ports))).run(inputs))
    results.push_back(std::move(result));
  return results;
}

}  // namespace twinrun
