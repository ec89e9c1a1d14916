// The view of an ONNX model that the rest of twinrun uses. It exposes no protobuf type.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"
#include "twinrun/port.h"
#include "twinrun/tensor.h"

namespace twinrun::graph {

// One node of the main graph. An If, a Loop and the call of a local function are one node each.
struct Node {
  std::string name;  // A node without a name takes that of its first output.
  std::string op;
  std::string domain;               // Empty for the standard operators.
  std::vector<std::string> inputs;  // An optional input that is left out is an empty string.
  std::vector<std::string> reads;   // Its inputs and the outer tensors that its subgraphs use, each once.
  std::vector<std::string> outputs;
  std::map<std::string, std::string> attributes;  // The values are formatted as text.
  std::string scope;                              // The PyTorch module, as in "layer3.2.conv3".
  std::string place;      // For a node that was inlined from a body, as in "the then branch of 'If_0'".
  bool constant = false;  // Whether it depends on no input of the model.
};

// Protobuf can read no larger message, with some room for the graph.
inline constexpr uint64_t largest_single_file = 2'000'000'000;

struct Storage;

// An ONNX model. It is immutable and cheap to copy, and its large weights stay on disk.
class Model {
 public:
  static Model load(const fs::path& path);
  explicit Model(Storage storage);

  // If the model would pass protobuf's limit of 2 GB, its weights go to a second file beside it.
  void save(const fs::path& path) const;

  // The nodes in topological order.
  const std::vector<Node>& nodes() const;
  // The graph's inputs, without those that have an initializer.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  // A tensor's type and shape, as declared or inferred. Only the name is set if inference cannot tell.
  Port port(const std::string& tensor) const;
  std::optional<size_t> producer(const std::string& tensor) const;
  const std::vector<size_t>& consumers(const std::string& tensor) const;
  bool is_output(const std::string& tensor) const;
  bool is_constant(const std::string& tensor) const;
  // The value of an initializer or a Constant node.
  std::optional<Tensor> constant(const std::string& tensor) const;
  // The same as float32, also where the type is one that a Tensor cannot have, such as int4 or float8.
  std::optional<Tensor> constant_as_floats(const std::string& tensor) const;
  // The name of the type that an initializer or a Constant node is stored in. Empty for any other tensor.
  std::string stored_type(const std::string& tensor) const;

  // Opsets, IR version, producer and the size of the weights.
  std::map<std::string, std::string> properties() const;
  // What the exporter has stored under keys of its own.
  std::map<std::string, std::string> metadata() const;
  // The files that the model and its external weights were read from.
  std::vector<fs::path> files() const;

  // Only for code in graph/.
  const Storage& storage() const;

 private:
  struct Index;
  std::shared_ptr<Index> index_;
};

// The files that hold a model's external weights, relative to the model's folder. They need not exist.
std::vector<std::string> weight_files(const fs::path& model);

}  // namespace twinrun::graph
