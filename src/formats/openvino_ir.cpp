#include "formats/openvino_ir.h"

#include <algorithm>

#include <pugixml.hpp>

#include "core/fail.h"
#include "core/text.h"

namespace twinrun {
namespace {

// The layers of one graph, with what each reads and is read by.
class IrWiring {
 public:
  explicit IrWiring(const pugi::xml_node& net) {
    for (const pugi::xml_node& layer : net.child("layers").children("layer"))
      types_[layer.attribute("id").value()] = layer.attribute("type").value();
    for (const pugi::xml_node& edge : net.child("edges").children("edge")) {
      const std::string from = edge.attribute("from-layer").value();
      const std::string to = edge.attribute("to-layer").value();
      readers_[from].emplace_back(to, edge.attribute("to-port").as_int());
      reads_[to].push_back(from);
    }
  }

  // Whether a constant holds compressed weights: it is multiplied by constant scales, or a product applies it. A mask
  // or a table of indices may have a narrow type too, and rounds nothing.
  bool is_dequantized(const std::string& layer, int depth = 0) {
    return depth < deepest && std::ranges::any_of(
                                  readers_[layer],
                                  [&](const auto& edge) {
                                    const auto& [reader, port] = edge;
                                    const std::string& type = types_[reader];
                                    if (type == "Multiply") return is_constant(reader, 0) && port == 0;
                                    if (type == "MatMul" || type.find("Convolution") != type.npos) return port == 1;
                                    // The rows of a table may be looked up before they are dequantized, and a codebook
                                    // is looked up by the codes.
                                    if (type == "Gather")
                                      return port == 0 ? is_scaled_later(reader)
                                                       : is_constant(reader, 0) && is_dequantized(reader, depth + 1);
                                    return port == 0 && passes_on(type) && is_dequantized(reader, depth + 1);
                                  });
  }

 private:
  // No converter needs more layers to dequantize, and a damaged file may have a cycle.
  static constexpr int deepest = 8;

  static bool passes_on(const std::string& type) {
    return type == "Convert" || type == "Subtract" || type == "Reshape" || type == "Transpose";
  }

  bool is_constant(const std::string& layer, int depth) {
    return types_[layer] == "Const" ||
           (depth < deepest && !reads_[layer].empty() &&
            std::ranges::all_of(reads_[layer], [&](const std::string& read) { return is_constant(read, depth + 1); }));
  }

  bool is_scaled_later(const std::string& layer, int depth = 0) {
    return depth < deepest && std::ranges::any_of(
                                  readers_[layer],
                                  [&](const auto& edge) {
                                    const std::string& type = types_[edge.first];
                                    if (type == "Multiply")
                                      return edge.second == 0 && is_constant(reads_[edge.first].back(), 0);
                                    return edge.second == 0 && passes_on(type) &&
                                           is_scaled_later(edge.first, depth + 1);
                                  });
  }

  std::map<std::string, std::string> types_;
  std::map<std::string, std::vector<std::pair<std::string, int>>> readers_;
  std::map<std::string, std::vector<std::string>> reads_;
};

Port read_port(const pugi::xml_node& port, const std::string& name) {
  static const std::map<std::string, DType> types = {
      {"FP64", DType::float64}, {"FP32", DType::float32}, {"FP16", DType::float16}, {"BF16", DType::bfloat16},
      {"I8", DType::int8},      {"I16", DType::int16},    {"I32", DType::int32},    {"I64", DType::int64},
      {"U8", DType::uint8},     {"U16", DType::uint16},   {"U32", DType::uint32},   {"U64", DType::uint64},
      {"BOOL", DType::boolean}};
  std::vector<Axis> axes;
  for (const pugi::xml_node& size : port.children("dim")) axes.push_back({.size = size.text().as_llong(-1)});
  const auto type = types.find(port.attribute("precision").value());
  return {.name = name, .dtype = type == types.end() ? std::nullopt : std::optional(type->second), .axes = axes};
}

}  // namespace

IrSummary read_ir_summary(const fs::path& path) {
  const std::string text = read_file(path);
  pugi::xml_document document;
  const pugi::xml_parse_result parsed = document.load_buffer(text.data(), text.size());
  if (!parsed || !document.child("net")) {
    fail_input("{} is not an OpenVINO IR file: {}", path.string(),
               parsed ? "it has no <net> element" : parsed.description());
  }
  IrSummary summary;
  // The bodies of loops and branches have constants too.
  for (const pugi::xpath_node& data : document.select_nodes("//layer[@type='Const']/data")) {
    const uint64_t size = data.node().attribute("size").as_ullong();
    if (size > 0)
      summary.weight_bytes =
          std::max<uint64_t>(summary.weight_bytes, data.node().attribute("offset").as_ullong() + size);
  }
  IrWiring wiring(document.child("net"));
  const auto is_wide = [](std::string_view type) {
    return type.ends_with("32") || type.ends_with("64") || type == "boolean";
  };
  for (const pugi::xml_node& layer : document.child("net").child("layers").children("layer")) {
    const std::string type = layer.attribute("type").value();
    const std::string name = layer.attribute("name").value();
    const std::string_view stored = layer.child("data").attribute("element_type").value();
    if (type == "Parameter") {
      // The runtime knows an input by the first of its tensor's names, and an exporter may have renamed only those.
      const pugi::xml_node port = layer.child("output").child("port");
      const std::string names = port.attribute("names").as_string(name.c_str());
      summary.inputs.push_back(
          read_port(port, names.find("\\,") != names.npos ? name : std::ranges::min(split(names, ","))));
    } else if (type == "Result") {
      summary.outputs.push_back(
          read_port(layer.child("input").child("port"), layer.attribute("output_names").as_string(name.c_str())));
    } else if (type != "Const") {
      ++summary.operators[type];
    } else if (stored == "f16" || stored == "bf16" ||
               (!is_wide(stored) && wiring.is_dequantized(layer.attribute("id").value()))) {
      summary.weight_formats.emplace(stored);
    }
  }
  return summary;
}

}  // namespace twinrun
