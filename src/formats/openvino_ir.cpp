#include "formats/openvino_ir.h"

#include <algorithm>

#include <pugixml.hpp>

#include "core/fail.h"

namespace twinrun {
namespace {

// Smaller constants of a narrow integer type are zero points or tables, not compressed weights.
constexpr int64_t least_weight_bytes = 1024;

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
  for (const pugi::xml_node& layer : document.child("net").child("layers").children("layer")) {
    const std::string type = layer.attribute("type").value();
    const std::string name = layer.attribute("name").value();
    const std::string_view stored = layer.child("data").attribute("element_type").value();
    if (type == "Parameter") {
      summary.inputs.push_back(read_port(layer.child("output").child("port"), name));
    } else if (type == "Result") {
      summary.outputs.push_back(
          read_port(layer.child("input").child("port"), layer.attribute("output_names").as_string(name.c_str())));
    } else if (type != "Const") {
      ++summary.operators[type];
    } else if (stored == "f16" || stored == "bf16") {
      summary.weights = std::max(summary.weights, stored == "f16" ? Precision::fp16 : Precision::bf16);
    } else if (layer.child("data").attribute("size").as_llong() >= least_weight_bytes) {
      if (stored == "u8" || stored == "i8") summary.weights = std::max(summary.weights, Precision::int8);
      if (stored == "u4" || stored == "i4" || stored == "nf4") summary.weights = Precision::int4;
    }
  }
  return summary;
}

}  // namespace twinrun
