#include "graph/perturb.h"

#include <set>

#include "core/arrays.h"
#include "core/rounding.h"
#include "formats/onnx_tensor.h"
#include "graph/cut.h"
#include "graph/operators.h"
#include "graph/storage.h"

namespace twinrun::graph {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using TensorNames = std::set<std::string>;

// Makes random operators give zeros and turns dropout off, because their randomness would be mistaken for rounding
// noise. Each draw is subtracted from itself, which gives zeros of the right type and shape.
void mute_randomness(onnx::GraphProto& graph, size_t& serial) {
  Nodes rewritten;
  for (onnx::NodeProto& proto : *graph.mutable_node()) {
    onnx::NodeProto& node = *rewritten.Add();
    node = std::move(proto);
    for_each_subgraph(node, [&](onnx::GraphProto& subgraph) { mute_randomness(subgraph, serial); });
    if (node.op_type() == "Dropout" && node.input_size() > 2) node.mutable_input()->RemoveLast();
    if (!is_random({.op = node.op_type()}) || node.output_size() != 1) continue;
    const std::string drawn = "twinrun.drawn." + std::to_string(++serial);
    onnx::NodeProto& zero = *rewritten.Add();
    zero.set_op_type("Sub");
    zero.add_input(drawn);
    zero.add_input(drawn);
    zero.add_output(std::exchange(*node.mutable_output(0), drawn));
  }
  graph.mutable_node()->Swap(&rewritten);
}

bool reduces(const std::string& op) { return op.starts_with("Reduce") || op == "GlobalAveragePool"; }

// What an input is to a convolution or a matrix product. A bias stays a float.
SiteRole role_of(const Node& layer, int input, bool is_data) {
  if (input > 1) return SiteRole::result;
  if (is_data) return SiteRole::operand;
  const bool is_transposed = layer.attributes.contains("transB") && layer.attributes.at("transB") == "1";
  return input == 0 || is_transposed || layer.op.starts_with("Conv") ? SiteRole::weights_by_first_axis
                                                                     : SiteRole::weights_by_last_axis;
}

// Inserts Perturb nodes into graphs. It uses only their structure, because shape inference can cost more than running a
// small model.
class Instrumenter {
 public:
  Instrumenter(const Model& model, bool weights) : model_(model), weights_(weights) {
    for (const auto& tensor : model.storage().proto.graph().initializer()) {
      weight_shapes_[tensor.name()] = {tensor.dims().begin(), tensor.dims().end()};
    }
  }

  // `data` holds the outer tensors that depend on the values of the inputs.
  void instrument(onnx::GraphProto& graph, TensorNames data, const std::vector<std::string>& noisy_inputs) {
    std::vector<Node> nodes;
    for (const onnx::NodeProto& proto : graph.node()) nodes.push_back(read_node(proto));
    const TensorNames control = control_tensors(nodes);
    const TensorNames opaque = opaque_tensors(graph, nodes);
    Nodes rewritten;
    std::map<std::string, std::string> renamed;
    for (const std::string& input : noisy_inputs) {
      if (control.contains(input)) continue;
      renamed[input] = fresh_name();
      add_perturb(rewritten, input, renamed[input], add_site(rewritten, {}));
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Node& node = nodes[i];
      onnx::NodeProto proto = std::move(*graph.mutable_node(static_cast<int>(i)));
      const bool carries_data = !reads_shape_only(node) &&
                                std::ranges::any_of(node.reads, [&](const auto& read) { return data.contains(read); });
      for (std::string& input : *proto.mutable_input()) {
        if (renamed.contains(input)) input = renamed[input];
      }
      if (!carries_data) {
        // A table that is computed from positions, such as a rotary embedding's, is rounded like any other tensor.
        const bool rounds = node.op == "Sin" || node.op == "Cos";
        add_node(rewritten, std::move(proto), rounds ? std::optional(site_of(node)) : std::nullopt, control, opaque);
        continue;
      }
      data.insert(node.outputs.begin(), node.outputs.end());
      for_each_subgraph(proto, [&](onnx::GraphProto& subgraph) {
        TensorNames inner = data;
        for (const auto& input : subgraph.input()) inner.insert(input.name());
        instrument(subgraph, inner, {});
      });
      for (int input = 0; input < proto.input_size(); ++input) {
        const bool quantized = input == 0 && quantizes(node);
        const bool is_read_by_layer = weights_ && is_matmul_or_conv(node) && !proto.input(input).empty();
        if (!quantized && !is_read_by_layer) continue;
        if (quantized && has_many_scales(node)) {
          proto.set_input(input, with_noise_of_each_scale(rewritten, proto));
          continue;
        }
        const std::string noisy = fresh_name();
        const bool is_data = data.contains(node.inputs[static_cast<size_t>(input)]);
        add_perturb(
            rewritten, proto.input(input), noisy,
            add_site(rewritten, quantized ? NoiseSite{.step = step_of(node)}
                                          : NoiseSite{.role = static_cast<float>(role_of(node, input, is_data))}));
        proto.set_input(input, noisy);
      }
      add_node(rewritten, std::move(proto), rounds_results(node) ? std::optional(site_of(node)) : std::nullopt, control,
               opaque);
    }
    graph.mutable_node()->Swap(&rewritten);
  }

 private:
  static bool rounds_results(const Node& node) {
    if (node.op == "QuantizeLinear" || node.op == "DynamicQuantizeLinear") return false;
    // Gather counts as rounding, because an embedding lookup is where an integer input turns into rounded floats.
    return !is_exact(node) || node.op == "Gather";
  }

  // The control inputs of all nodes, and the tensors that reach them through casts and rearrangements. They get no
  // noise.
  static TensorNames control_tensors(const std::vector<Node>& nodes) {
    TensorNames control;
    for (size_t i = nodes.size(); i-- > 0;) {
      const Node& node = nodes[i];
      const bool passes_on =
          (only_rearranges(node) || node.op == "Cast") &&
          std::ranges::any_of(node.outputs, [&](const auto& output) { return control.contains(output); });
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        if (passes_on || is_control_input(node, input)) control.insert(node.inputs[input]);
      }
    }
    return control;
  }

  // The tensors that may have a type that Perturb cannot take, such as a sequence or strings.
  static TensorNames opaque_tensors(const onnx::GraphProto& graph, const std::vector<Node>& nodes) {
    TensorNames opaque;
    for (const auto* values : {&graph.value_info(), &graph.output()}) {
      for (const auto& value : *values) {
        if (!read_port(value).unsupported_type.empty()) opaque.insert(value.name());
      }
    }
    for (const Node& node : nodes) {
      const bool has_subgraph = node.op == "If" || node.op == "Loop" || node.op == "Scan";
      const int to = node.op == "Cast" && node.attributes.contains("to") ? std::stoi(node.attributes.at("to")) : 0;
      if (node.op.ends_with("Classifier") && !node.outputs.empty()) opaque.insert(node.outputs.front());
      const bool may_give_labels =
          node.op == "LabelEncoder" || node.op == "CategoryMapper" || node.op == "ArrayFeatureExtractor";
      if (has_subgraph || may_give_labels || node.op.starts_with("String") || to == onnx::TensorProto::STRING ||
          to > onnx::TensorProto::BFLOAT16) {
        opaque.insert(node.outputs.begin(), node.outputs.end());
      }
    }
    return opaque;
  }

  std::optional<Shape> weight_shape(std::string name) const {
    for (auto source = model_.producer(name); source && model_.nodes()[*source].constant;
         source = model_.producer(name)) {
      if (model_.nodes()[*source].inputs.empty()) break;
      name = model_.nodes()[*source].inputs[0];
    }
    const auto found = weight_shapes_.find(name);
    return found == weight_shapes_.end() ? std::nullopt : std::optional(found->second);
  }

  float summed_terms(const Node& node) const {
    // A typical length of a sum is assumed where the weights do not give the real one.
    constexpr float unknown = 256;
    if (!is_matmul_or_conv(node)) return reduces(node.op) || node.op == "Einsum" || node.op == "CumSum" ? unknown : 0;
    const auto shape = node.inputs.size() > 1 ? weight_shape(node.inputs[1]) : std::nullopt;
    if (!shape || shape->size() < 2 || element_count(*shape) == 0) return unknown;
    const bool rows_are_outputs =
        node.op == "Conv" || (node.attributes.contains("transB") && node.attributes.at("transB") == "1");
    if (rows_are_outputs) return static_cast<float>(axis_view(*shape, 0).inner);
    return static_cast<float>(node.op == "ConvTranspose" ? (*shape)[0] : (*shape)[shape->size() - 2]);
  }

  NoiseSite site_of(const Node& node) const {
    return {.terms = summed_terms(node),
            .absolute = has_absolute_error(node) ? 1.0F : 0.0F,
            .step = requantizes(node) ? 1.0F : 0.0F};
  }

  std::optional<Tensor> scale_of(const Node& node) const {
    return node.op == "QuantizeLinear" && node.inputs.size() > 1 ? model_.constant(node.inputs[1]) : std::nullopt;
  }

  bool has_many_scales(const Node& node) const {
    const auto scale = scale_of(node);
    return scale && scale->size() > 1;
  }

  float step_of(const Node& node) const {
    const auto scale = scale_of(node);
    return scale && scale->size() == 1 ? static_cast<float>(item(*scale, 0)) : -1;
  }

  // Perturb knows one step only, so the input of this QuantizeLinear is measured in steps first. Dequantizing ones
  // gives the step of every element, whatever the axis or the blocks are.
  std::string with_noise_of_each_scale(Nodes& nodes, const onnx::NodeProto& quantize) {
    const std::string shape = add_plain_node(nodes, "Shape", {quantize.input(0)}).output(0);
    onnx::NodeProto& ones = add_plain_node(nodes, "ConstantOfShape", {shape});
    set_value(ones, from_doubles(DType::int8, {1}, std::vector{1.0}));
    onnx::NodeProto& steps = add_plain_node(nodes, "DequantizeLinear", {ones.output(0), quantize.input(1)});
    steps.set_domain(quantize.domain());
    for (const onnx::AttributeProto& attribute : quantize.attribute()) {
      if (attribute.name() == "axis" || attribute.name() == "block_size") *steps.add_attribute() = attribute;
    }
    const std::string in_steps = add_plain_node(nodes, "Div", {quantize.input(0), steps.output(0)}).output(0);
    const std::string noisy = fresh_name();
    add_perturb(nodes, in_steps, noisy, add_site(nodes, {.step = 1}));
    return add_plain_node(nodes, "Mul", {noisy, steps.output(0)}).output(0);
  }

  std::string fresh_name() { return "twinrun.noise." + std::to_string(++serial_); }

  void add_node(Nodes& nodes, onnx::NodeProto proto, const std::optional<NoiseSite>& site, const TensorNames& control,
                const TensorNames& opaque) {
    onnx::NodeProto& added = *nodes.Add();
    added = std::move(proto);
    for (std::string& output : *added.mutable_output()) {
      if (!site || output.empty() || control.contains(output) || opaque.contains(output)) continue;
      const std::string result = std::exchange(output, fresh_name());
      std::string description = add_site(nodes, *site);
      if (reduces(added.op_type()) && added.input_size() > 0)
        description = with_counted_terms(nodes, description, added.input(0), output);
      add_perturb(nodes, output, result, description);
    }
  }

  onnx::NodeProto& add_plain_node(Nodes& nodes, const char* op, const std::vector<std::string>& inputs) {
    onnx::NodeProto& node = *nodes.Add();
    node.set_op_type(op);
    for (const std::string& input : inputs) node.add_input(input);
    node.add_output(fresh_name());
    return node;
  }

  static void set_value(onnx::NodeProto& node, const Tensor& tensor) {
    onnx::AttributeProto* value = node.add_attribute();
    value->set_name("value");
    value->set_type(onnx::AttributeProto::TENSOR);
    to_proto({"", tensor}, *value->mutable_t());
  }

  std::string add_constant(Nodes& nodes, const NoiseSite& site) {
    onnx::NodeProto& constant = add_plain_node(nodes, "Constant", {});
    set_value(constant, Tensor::copy_of(DType::float32, {sizeof site / sizeof(float)}, &site));
    return constant.output(0);
  }

  std::string add_site(Nodes& nodes, NoiseSite site) {
    site.id = static_cast<float>(serial_ + 1);
    return add_constant(nodes, site);
  }

  // How many elements a reduction sums is known only when it runs, so the graph itself adds that to the site's terms.
  std::string with_counted_terms(Nodes& nodes, const std::string& site, const std::string& input,
                                 const std::string& output) {
    const auto apply = [&](const char* op, const std::vector<std::string>& inputs) {
      return add_plain_node(nodes, op, inputs).output(0);
    };
    const auto size_of = [&](const std::string& tensor) {
      onnx::NodeProto& cast = add_plain_node(nodes, "Cast", {apply("Size", {tensor})});
      onnx::AttributeProto* to = cast.add_attribute();
      to->set_name("to");
      to->set_type(onnx::AttributeProto::INT);
      to->set_i(onnx::TensorProto::FLOAT);
      return cast.output(0);
    };
    const std::string terms = apply("Div", {size_of(input), size_of(output)});
    return apply("Add", {site, apply("Mul", {terms, add_constant(nodes, {.terms = 1})})});
  }

  static void add_perturb(Nodes& nodes, const std::string& from, const std::string& to, const std::string& site) {
    onnx::NodeProto* node = nodes.Add();
    node->set_op_type("Perturb");
    node->set_domain(noise_domain);
    for (const std::string& input : {from, std::string(noise_input), site}) node->add_input(input);
    node->add_output(to);
  }

  const Model& model_;
  bool weights_;
  std::map<std::string, Shape> weight_shapes_;
  size_t serial_ = 0;
};

}  // namespace

Model perturbed(const Model& model, bool weights) {
  const Model flat = inlined(model).value_or(model);
  Storage storage = flat.storage();
  TensorNames data;
  std::vector<std::string> float_inputs;
  for (const Port& port : flat.inputs()) {
    data.insert(port.name);
    if (port.dtype && is_float(*port.dtype)) float_inputs.push_back(port.name);
  }
  onnx::GraphProto& graph = *storage.proto.mutable_graph();
  Instrumenter(flat, weights).instrument(graph, data, float_inputs);
  size_t serial = 0;
  mute_randomness(graph, serial);
  write_port(port_of({noise_input, to_tensor({})}), *graph.add_input());
  auto* opset = storage.proto.add_opset_import();
  opset->set_domain(noise_domain);
  opset->set_version(1);
  return Model(std::move(storage));
}

}  // namespace twinrun::graph
