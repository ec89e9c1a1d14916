#include "graph/describe.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "graph/classical.h"
#include "graph/inference.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

std::string tensor_text(const Model& model, const std::string& name, const Tensors& values) {
  if (const Tensor* value = find(values, name)) return "Tensor" + shape_text(value->shape());
  Port port = model.port(name);
  if (!port.unsupported_type.empty()) return port.unsupported_type;
  port.dtype.reset();
  return "T" + type_text(port).substr(1);
}

// Whether an attribute has no effect on inference. Exporters write such attributes out all the same.
bool has_no_effect(const std::string& name, const std::string& value) {
  const auto only = [&](const char* characters) { return value.find_first_not_of(characters) == std::string::npos; };
  if (name == "strides" || name == "dilations" || name == "group") return only("[1,]");
  if (name == "pads" || name == "ceil_mode" || name == "storage_order" || name == "training_mode") return only("[0,]");
  return name == "momentum" || name == "stash_type" || value == "NOTSET";
}

std::string attribute_text(const std::string& name, std::string value) {
  if (name != "kernel_shape" || value.size() < 2) return name + "=" + shortened(value, longest_attribute_text);
  std::ranges::replace(value, ',', 'x');
  return "kernel=" + value.substr(1, value.size() - 2);
}

constexpr size_t most_shown_numbers = 8;

std::optional<std::string> small_constant_text(const Model& model, const std::string& tensor) {
  const auto axes = model.port(tensor).axes;
  if (!axes || axes->size() > 1 || (axes->size() == 1 && std::cmp_greater(axes->front().size, most_shown_numbers)))
    return std::nullopt;
  const auto value = model.constant(tensor);
  return value ? small_tensor_text(*value) : std::nullopt;
}

}  // namespace

std::optional<std::string> small_tensor_text(const Tensor& tensor) {
  if (tensor.size() > (is_float(tensor.dtype()) ? most_shown_numbers / 2 : most_shown_numbers)) return std::nullopt;
  std::vector<std::string> numbers;
  for (const double number : to_doubles(tensor)) numbers.push_back(fmt::format("{:g}", number));
  return tensor.shape().empty() ? join(numbers, ",") : "[" + join(numbers, ",") + "]";
}

std::map<std::string, std::string> effective_attributes(const Model& model, size_t node) {
  const onnx::ModelProto& proto = model.storage().proto;
  auto attributes = read_node(with_default_attributes(proto, proto.graph().node(static_cast<int>(node)))).attributes;
  std::erase_if(attributes, [](const auto& entry) { return has_no_effect(entry.first, entry.second); });
  return attributes;
}

std::string describe(const Model& model, size_t node, const Tensors& values) {
  const Node& described = model.nodes()[node];
  const bool has_weights =
      described.op.starts_with("Conv") || described.op.ends_with("Normalization") || described.op == "Gemm";
  std::vector<std::string> arguments;
  for (const std::string& input : described.inputs) {
    if (input.empty()) continue;
    if (!model.is_constant(input)) {
      arguments.push_back(tensor_text(model, input, values));
    } else if (!has_weights) {
      arguments.push_back(
          small_constant_text(model, input).value_or("Weight" + tensor_text(model, input, {}).substr(6)));
    }
  }
  for (const auto& [name, value] : described.attributes) {
    // The lists of a tree ensemble are its weights.
    const bool is_weight = is_tree_ensemble(described) && value.starts_with('[');
    if (!has_no_effect(name, value) && !is_weight) arguments.push_back(attribute_text(name, value));
  }
  return fmt::format("{}: {}({}){}", described.scope.empty() ? described.name : described.scope, described.op,
                     join(arguments, ", "), described.place.empty() ? "" : ", in " + described.place);
}

}  // namespace twinrun::graph
