// Edits a model's graph. This header exposes protobuf, so only source files in graph/ include it.
#pragma once

#include <set>

#include "graph/storage.h"

namespace twinrun::graph {

// Builds a changed copy of a model, node by node.
class Editor {
 public:
  // The copy starts with everything but the nodes. The caller adds those in topological order.
  explicit Editor(Model model);

  onnx::NodeProto original(size_t node) const;
  void add(onnx::NodeProto node);
  onnx::NodeProto& add(const std::string& op, const std::vector<std::string>& inputs, const std::string& output);
  // Adds an initializer, and returns its name.
  std::string add_constant(const std::string& stem, const Tensor& value);
  // Gives the output of that name another type.
  void declare_output(const Port& port);
  // Reserves and returns a name that no tensor or node has yet.
  std::string fresh(const std::string& stem);

  // Returns the new model, without the nodes and weights that no output needs.
  Model finish();

 private:
  Model model_;
  Storage storage_;
  std::set<std::string> names_;
};

void set_attribute(onnx::NodeProto& node, const std::string& name, int64_t value);

}  // namespace twinrun::graph
