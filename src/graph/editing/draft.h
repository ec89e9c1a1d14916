// Changes a few places of a model, and leaves the rest of it as it is. It exposes no protobuf type.
#pragma once

#include <set>
#include <variant>

#include "graph/model.h"

namespace twinrun::graph {

using Integers = std::vector<int64_t>;
using Attribute = std::variant<int64_t, std::string, Integers>;
using Attributes = std::map<std::string, Attribute>;
using Renames = std::map<std::string, std::string>;

// One input of one node.
struct Operand {
  size_t node = 0;
  size_t input = 0;
};

// A copy of a model that is being changed. Nodes keep their indices until finish(), and may be added in any order.
class Draft {
 public:
  explicit Draft(Model model);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  // These describe the model as it was before any change.
  const Model& model() const { return model_; }
  const Node& node(size_t index) const { return model_.nodes()[index]; }
  int opset() const;
  double number(size_t node, const std::string& attribute, double otherwise) const;
  Integers integers(size_t node, const std::string& attribute, Integers otherwise) const;

  // New nodes and tensors get names that begin so.
  void name_after(const std::string& stem) { stem_ = stem; }
  // Each of these returns the name of a new tensor.
  std::string add(const std::string& op, const std::vector<std::string>& inputs, const Attributes& attributes = {});
  std::string constant(const Tensor& value);
  std::string constant(const Integers& values);
  std::string scalar(DType dtype, double value);
  std::string cast(const std::string& tensor, DType dtype);
  // Copies the nodes and weights with which `other` computes `tensor`. For a tensor in `given`, they read the one of
  // this model that it maps to. Throws if they need an input of `other` that is not given.
  std::string copy_from(const Model& other, const std::string& tensor, const Renames& given);

  void set_input(Operand operand, const std::string& tensor);
  void set_attribute(size_t node, const std::string& name, const Attribute& value);
  void remove_attribute(size_t node, const std::string& name);
  // The node gets the operator and the attributes of one of `other`.
  void copy_operator(size_t node, const Model& other, size_t other_node);
  // The model's own nodes, but not the added ones, read other tensors.
  void read_instead(const Renames& renames);

  // Gives the result that had this name a new one, which is returned. define() must then give the old name a value.
  std::string detach(const std::string& tensor);
  void define(const std::string& tensor, const std::string& value);
  // For a tensor that may have another shape now. An output is declared with these axes, if they are given.
  void forget_shape(const std::string& tensor, const std::optional<std::vector<Axis>>& axes = std::nullopt);

  // The changed model, without the nodes and weights that the changes have left unused. A new node that replaces one
  // with the same operator gets its name.
  Model finish() const;

 private:
  std::string fresh(const std::string& stem);

  Model model_;
  std::unique_ptr<Storage> storage_;
  std::set<std::string> names_;
  std::set<std::string> new_tensors_;
  std::vector<Renames> replaced_;  // The tensors that define() has given up for others, in that order.
  std::map<std::string, std::string> wanted_names_;  // From a copied node's name here to that in its own model.
  std::string stem_ = "twinrun";
};

// The names of the nodes of `model` that `other` lacks, or has with another operator, attribute or input.
std::vector<std::string> nodes_not_in(const Model& model, const Model& other);

// If the model was read with external weights, they go to a second file. One model always gives the same bytes.
void save_as_read(const Model& model, const fs::path& path);

}  // namespace twinrun::graph
