#include "quantization/files.h"

#include <algorithm>
#include <array>
#include <cfloat>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "formats/yaml.h"

namespace twinrun {
namespace {

constexpr int version = 1;

void check_version(const Setting& setting) {
  if (setting.integer(1) > version)
    setting.fail(fmt::format("is {}, and this twinrun reads {}. Upgrade twinrun", setting.text(), version));
}

Precision level_of(const Setting& setting) {
  return std::array{Precision::int8, Precision::fp16, Precision::fp32}[setting.choice({"int8", "fp16", "fp32"})];
}

std::vector<std::string> tensor_names(const graph::Model& model) {
  std::vector<std::string> names = names_of(model.inputs());
  for (const graph::Node& node : model.nodes()) names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  return names;
}

graph::Range range_of(const Setting& entry) {
  entry.read({{"low"}, {"high"}, {"min"}, {"max"}});
  // The largest float32 is printed as a slightly larger number.
  const auto number = [&](const char* key, const char* otherwise) {
    return entry.at(entry.find(key) != nullptr ? key : otherwise).number(-FLT_MAX * 1.001, FLT_MAX * 1.001);
  };
  const auto as_float = [](double value) { return static_cast<float>(std::clamp<double>(value, -FLT_MAX, FLT_MAX)); };
  const graph::Range range = {as_float(number("low", "low")), as_float(number("high", "high")),
                              as_float(number("min", "low")), as_float(number("max", "high"))};
  if (range.low > range.high)
    entry.fail(fmt::format("has low: {:g}, which is above high: {:g}", range.low, range.high));
  return range;
}

// The entry's key names either one node or a PyTorch module, which stands for all of its nodes.
std::vector<size_t> nodes_named(const Setting& entry, const graph::Model& model) {
  const std::vector<graph::Node>& nodes = model.nodes();
  const auto exact = std::ranges::find(nodes, entry.key(), &graph::Node::name);
  if (exact != nodes.end()) return {static_cast<size_t>(exact - nodes.begin())};
  std::vector<size_t> found;
  std::vector<std::string> names = names_of(nodes);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].scope.empty()) continue;
    if ((nodes[i].scope + ".").starts_with(entry.key() + ".")) found.push_back(i);
    names.push_back(nodes[i].scope);
  }
  if (found.empty())
    entry.fail(fmt::format("is no node or module of the model; the nearest is '{}'. --save-levels lists the layers",
                           nearest(entry.key(), names)));
  return found;
}

}  // namespace

Calibration read_statistics(const fs::path& path, const graph::Model& model) {
  Calibration calibration;
  const Setting file = Setting::load(path);
  check_version(file.at("version"));
  file.read(
      {{"version"},
       {"tensors"},
       {"method", [&](const Setting& value) { calibration.method = value.text(); }},
       {"weight_bits", [&](const Setting& value) { calibration.weight_bits = static_cast<int>(value.integer(7, 8)); }},
       {"samples", [&](const Setting& value) { calibration.samples = static_cast<size_t>(value.integer(0)); }},
       {"model_sha256", [&](const Setting& value) { calibration.model_sha256 = value.text(); }}});
  const std::vector<std::string> names = tensor_names(model);
  for (const Setting& entry : file.at("tensors").entries()) {
    if (std::ranges::count(names, entry.key()) == 0)
      entry.fail(fmt::format("is no tensor of the model; the nearest is '{}'. Are these another model's statistics?",
                             nearest(entry.key(), names)));
    calibration.ranges[entry.key()] = range_of(entry);
  }
  return calibration;
}

void write_statistics(const fs::path& path, const Calibration& calibration, const graph::Model& model) {
  std::string text = "# int8 covers low to high; min and max are what was seen.\n";
  text += fmt::format("version: {}\nmethod: {}\nweight_bits: {}\nsamples: {}\nmodel_sha256: {}\ntensors:\n", version,
                      yaml_text(calibration.method), calibration.weight_bits, calibration.samples,
                      yaml_text(calibration.model_sha256));
  for (const std::string& name : tensor_names(model)) {
    if (!calibration.ranges.contains(name)) continue;
    const auto [low, high, min, max] = calibration.ranges.at(name);
    text += fmt::format("  {}: {{low: {}, high: {}, min: {}, max: {}}}\n", yaml_text(name), static_cast<float>(low),
                        static_cast<float>(high), static_cast<float>(min), static_cast<float>(max));
  }
  write_file(path, text);
}

LevelChoices read_levels(const fs::path& path, const graph::Model& model) {
  LevelChoices choices;
  const Setting file = Setting::load(path);
  const bool is_bare =
      file.find("version") == nullptr && file.find("default") == nullptr && file.find("layers") == nullptr;
  if (!is_bare)
    file.read({{"version", check_version},
               {"default", [&](const Setting& value) { choices.default_level = level_of(value); }},
               {"layers"}});
  const Setting* layers = is_bare ? &file : file.find("layers");
  if (layers == nullptr) return choices;
  std::vector<std::pair<std::vector<size_t>, Precision>> groups;
  for (const Setting& entry : layers->entries()) {
    const auto& [nodes, level] = groups.emplace_back(nodes_named(entry, model), level_of(entry));
    if (level == Precision::int8 &&
        std::ranges::none_of(nodes, [&](size_t node) { return graph::is_weighted_layer(model, node); }))
      entry.fail(
          "cannot be int8 by itself: only convolutions and matrix products with stored weights can, and the nodes "
          "between them follow");
  }
  // Larger groups are applied first, so that the more specific name wins wherever it stands in the file.
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) { return group.first.size(); });
  for (const auto& [nodes, level] : groups) {
    for (const size_t node : nodes) choices.by_node[node] = level;
  }
  return choices;
}

void write_levels(const fs::path& path, const LevelChoices& choices, const graph::Model& model) {
  std::string lines;
  for (const auto& [node, level] : choices.by_node)
    lines += fmt::format("\n  {}: {}", yaml_text(model.nodes()[node].name), to_string(level));
  write_file(path,
             fmt::format("version: {}\ndefault: {}\nlayers:{}\n", version,
                         to_string(choices.default_level.value_or(Precision::fp32)), lines.empty() ? " {}" : lines));
}

}  // namespace twinrun
