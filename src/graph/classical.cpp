#include "graph/classical.h"

#include <numeric>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"
#include "formats/digest.h"
#include "formats/onnx_tensor.h"
#include "graph/editor.h"

namespace twinrun::graph {
namespace {

constexpr const char* ml_domain = "ai.onnx.ml";
constexpr const char* keys_prefix = "twinrun.keys:";
constexpr const char* mapper_prefix = "twinrun.labels:";

const onnx::AttributeProto& attribute_of(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? onnx::AttributeProto::default_instance() : *found;
}

// The positions of the labels in ascending order, which is scikit-learn's order of classes.
template <typename Labels>
std::vector<int64_t> ascending_order(const Labels& labels) {
  std::vector<int64_t> order(static_cast<size_t>(labels.size()));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return labels[static_cast<int>(i)]; });
  return order;
}

// The ZipMap whose result this output is.
std::optional<size_t> zip_map_of(const Model& model, const std::string& output) {
  auto node = model.producer(output);
  while (node && model.nodes()[*node].op == "Identity") node = model.producer(model.nodes()[*node].inputs.at(0));
  return node && model.nodes()[*node].op == "ZipMap" ? node : std::nullopt;
}

// Whether a string may come out that the file does not hold, and that would so have no code.
bool makes_new_strings(const Model& model) {
  return std::ranges::any_of(model.nodes(),
                             [&](const Node& node) {
                               const bool prints = node.op == "Cast" && !node.outputs.empty() &&
                                                   model.port(node.outputs[0]).unsupported_type == "string" &&
                                                   model.port(node.inputs.at(0)).unsupported_type != "string";
                               return prints || node.op.starts_with("String") || node.attributes.contains("body") ||
                                      node.op == "If" || (!node.domain.empty() && node.domain != ml_domain);
                             }) ||
         std::ranges::count(model.inputs(), "string", &Port::unsupported_type) > 0;
}

void add_label_mapper(Editor& editor, const std::vector<std::string>& labels, const std::string& from,
                      const std::string& to) {
  onnx::NodeProto& mapper = editor.add("CategoryMapper", {from}, to);
  mapper.set_domain(ml_domain);
  mapper.set_name(mapper_prefix + to);
  onnx::AttributeProto& strings = *mapper.add_attribute();
  strings.set_name("cats_strings");
  strings.set_type(onnx::AttributeProto::STRINGS);
  onnx::AttributeProto& codes = *mapper.add_attribute();
  codes.set_name("cats_int64s");
  codes.set_type(onnx::AttributeProto::INTS);
  for (const std::string& label : labels) {
    strings.add_strings(label);
    codes.add_ints(label_code(label));
  }
}

}  // namespace

int64_t label_code(std::string_view label) {
  constexpr size_t hex_digits = 12;
  return std::stoll(sha256_of_text(label).substr(0, hex_digits), nullptr, 16);
}

std::vector<std::string> string_labels(const Model& model) {
  // This is what the encoders of ai.onnx.ml give by default for a key that they do not have.
  std::set<std::string> labels = {"_Unused"};
  const auto add = [&](const auto& strings) { labels.insert(strings.begin(), strings.end()); };
  const onnx::GraphProto& graph = model.storage().proto.graph();
  for (const onnx::TensorProto& tensor : graph.initializer()) add(tensor.string_data());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      add(attribute.strings());
      add(attribute.t().string_data());
      labels.insert(attribute.s());
    }
  }
  return {labels.begin(), labels.end()};
}

std::optional<Model> with_numeric_outputs(const Model& model) {
  const bool is_classical = std::ranges::count(model.nodes(), ml_domain, &Node::domain) > 0;
  if (!is_classical) return std::nullopt;
  Editor editor(model);
  // The nodes that made these outputs now write to other names.
  std::map<std::string, std::string> renamed;
  for (const Port& port : model.outputs()) {
    if (zip_map_of(model, port.name) || (port.unsupported_type == "string" && !makes_new_strings(model)))
      renamed[port.name] = editor.fresh(port.name);
  }
  if (renamed.empty()) return std::nullopt;
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    onnx::NodeProto node = editor.original(i);
    for (auto* names : {node.mutable_input(), node.mutable_output()}) {
      for (std::string& name : *names) name = renamed.contains(name) ? renamed[name] : name;
    }
    editor.add(std::move(node));
  }
  for (const auto& [output, old] : renamed) {
    const auto zip_map = zip_map_of(model, output);
    editor.declare_output({.name = output, .dtype = zip_map ? DType::float32 : DType::int64});
    if (!zip_map) {
      add_label_mapper(editor, string_labels(model), old, output);
      continue;
    }
    const onnx::NodeProto zip = editor.original(*zip_map);
    const auto& strings = attribute_of(zip, "classlabels_strings").strings();
    const auto order =
        strings.empty() ? ascending_order(attribute_of(zip, "classlabels_int64s").ints()) : ascending_order(strings);
    const std::string columns =
        editor.add_constant("label_order", Tensor::copy_of(DType::int64, {std::ssize(order)}, order.data()));
    onnx::NodeProto& gather = editor.add("Gather", {model.nodes()[*zip_map].inputs.at(0), columns}, output);
    gather.set_name(model.nodes()[*zip_map].name);
    set_attribute(gather, "axis", -1);
    std::vector<std::string> keys;
    for (const int64_t column : order) {
      const auto at = static_cast<int>(column);
      keys.push_back(strings.empty() ? std::to_string(attribute_of(zip, "classlabels_int64s").ints(at))
                                     : fmt::format("{:?}", strings[at]));
    }
    gather.set_doc_string(keys_prefix + join(keys, ", "));
  }
  return editor.finish();
}

std::string map_keys(const Model& model, const std::string& output) {
  const auto node = model.producer(output);
  const std::string text = node ? model.storage().proto.graph().node(static_cast<int>(*node)).doc_string() : "";
  return text.starts_with(keys_prefix) ? text.substr(std::string_view(keys_prefix).size()) : "";
}

bool is_label_mapper(const Node& node) { return node.name.starts_with(mapper_prefix); }

bool is_tree_ensemble(const Node& node) { return node.domain == ml_domain && node.op.starts_with("TreeEnsemble"); }

std::map<size_t, std::vector<double>> tree_thresholds(const Model& model, size_t node) {
  const onnx::NodeProto& trees = model.storage().proto.graph().node(static_cast<int>(node));
  const auto& listed = attribute_of(trees, "nodes_values").floats();
  std::vector<double> values(listed.begin(), listed.end());
  for (const char* name : {"nodes_values_as_tensor", "nodes_splits"}) {
    if (attribute_of(trees, name).has_t()) values = to_doubles(from_proto(attribute_of(trees, name).t(), name));
  }
  const auto& features = attribute_of(trees, "nodes_featureids").ints();
  const auto& modes = attribute_of(trees, "nodes_modes").strings();
  std::map<size_t, std::vector<double>> thresholds;
  for (int i = 0; i < features.size() && std::cmp_less(i, values.size()); ++i) {
    if (i >= modes.size() || modes[i] != "LEAF")
      thresholds[static_cast<size_t>(features[i])].push_back(values[static_cast<size_t>(i)]);
  }
  return thresholds;
}

}  // namespace twinrun::graph
