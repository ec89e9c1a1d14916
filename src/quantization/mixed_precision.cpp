#include "quantization/mixed_precision.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "data/provenance.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "graph/operators.h"
#include "graph/tidy.h"

namespace twinrun {

bool is_symmetric(const ModelOnBackend& side, const LevelFiles& files) {
  return files.symmetric || side.backend->capabilities().needs_symmetric_int8;
}

MixedPrecisionModel prepare_mixed_precision(const ModelOnBackend& side, const LevelFiles& files) {
  const graph::Model flat = graph::inlined(side.onnx()).value_or(side.onnx());
  if (graph::is_quantized(flat) || is_integer(graph::weight_precision(flat)))
    fail_input(
        "{} is quantized already. Give the float model that it was made from; eval and bench take this one as it is",
        side.model.string());
  // The prepared model is saved and loaded again, so that its folded weights stay on disk like the others. The loaded
  // model keeps the file open, so it remains readable after the scratch folder is removed.
  const Scratch scratch;
  graph::prepare_for_quantization(flat).save(scratch.path() / "model.onnx");
  MixedPrecisionModel mixed{.side = side.with(graph::Model::load(scratch.path() / "model.onnx")),
                            .symmetric = is_symmetric(side, files)};
  if (!files.levels.empty()) mixed.choices = read_levels(files.levels, mixed.side.onnx());
  if (!files.statistics.empty()) mixed.calibration = read_statistics(files.statistics, mixed.side.onnx());
  return mixed;
}

std::vector<size_t> convertible_nodes(const graph::Model& model, Precision default_level) {
  std::vector<size_t> nodes = graph::live_nodes(model);
  const std::set<std::string> shapes = graph::shape_tensors(model);
  std::erase_if(nodes, [&](size_t index) {
    const graph::Node& node = model.nodes()[index];
    if (default_level != Precision::fp16) return !graph::is_weighted_layer(model, index);
    return graph::is_exact(node) || node.op == "Cast" || shapes.contains(node.outputs.front()) ||
           !graph::can_be_fp16(model, index);
  });
  return nodes;
}

graph::PrecisionPlan MixedPrecisionModel::precision_plan(const Reverted& reverted) const {
  const graph::Model& model = side.onnx();
  graph::PrecisionPlan precision_plan{.symmetric = symmetric, .weight_bits = calibration.weight_bits};
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    Precision level = choices.default_level.value();
    if (level == Precision::fp32 && !graph::is_weighted_layer(model, i)) level = Precision::int8;
    if (level == Precision::fp16 && graph::leaves_fp16_range(model, i, calibration.ranges)) level = Precision::fp32;
    precision_plan.levels.push_back(reverted.contains(i)          ? Precision::fp32
                                    : choices.by_node.contains(i) ? choices.by_node.at(i)
                                                                  : level);
  }
  return precision_plan;
}

graph::Model MixedPrecisionModel::model(const Reverted& reverted) const {
  return graph::apply_precision_plan(side.onnx(), precision_plan(reverted), calibration.ranges);
}

bool MixedPrecisionModel::converts_any() const {
  const graph::PrecisionPlan made = precision_plan();
  const auto is_at = [&](Precision level) {
    return std::ranges::any_of(convertible_nodes(side.onnx(), level),
                               [&](size_t node) { return made.levels[node] == level; });
  };
  return is_at(Precision::int8) || is_at(Precision::fp16);
}

void check_statistics(const Calibration& calibration, const ModelOnBackend& side, const std::set<std::string>& needed,
                      std::vector<std::string>& notes) {
  std::vector<std::string> missing;
  std::ranges::copy_if(needed, std::back_inserter(missing),
                       [&](const auto& name) { return !calibration.ranges.contains(name); });
  if (!missing.empty())
    fail_input(
        "int8 needs the ranges of {}. Give --statistics a file that has them, as twinrun quantize --save-statistics "
        "writes",
        quoted_list(missing));
  if (!calibration.model_sha256.empty() && calibration.model_sha256 != hash_files({side.model}).front().sha256)
    notes.push_back(
        fmt::format("The statistics were taken on another file than {}. If its weights differ, take them again.",
                    side.model.string()));
}

bool has_level_files(const LevelFiles& files) {
  const bool has_any = !files.statistics.empty() || !files.levels.empty();
  if (files.symmetric && !has_any) fail_input("--symmetric says how --statistics are used, and there are none");
  return has_any;
}

std::pair<graph::Model, Precision> ModelConverter::make(const ModelOnBackend& side) {
  MixedPrecisionModel mixed = prepare_mixed_precision(side, files_);
  if (!mixed.choices.default_level)
    mixed.choices.default_level = files_.statistics.empty() ? Precision::fp32 : Precision::int8;
  const std::set<std::string> needed = graph::quantized_tensors(mixed.side.onnx(), mixed.precision_plan());
  check_statistics(mixed.calibration, side, needed, notes_);
  if (!mixed.converts_any())
    fail_input("the levels leave every layer of {} in fp32, so there is nothing to hold it against",
               side.model.string());
  return {mixed.model(), needed.empty() ? Precision::fp16 : Precision::int8};
}

std::optional<ModelOnBackend> ModelConverter::convert(const ModelOnBackend& side) {
  if (!side.can_cut()) return std::nullopt;
  const std::pair key(side.model, is_symmetric(side, files_));
  if (!converted_.contains(key)) converted_.emplace(key, make(side));
  const auto& [model, level] = converted_.at(key);
  ModelOnBackend converted = side.with(model);
  converted.label += fmt::format(" {}", to_string(level));
  return converted;
}

void ModelConverter::require_any_converted() const {
  if (converted_.empty()) fail_input("--statistics and --levels lower ONNX models, and no back end here runs one");
}

void add_converted_models(std::vector<ModelOnBackend>& sides, const LevelFiles& files,
                          std::vector<std::string>& notes) {
  ModelConverter converter(files, notes);
  for (const ModelOnBackend& side : std::vector(sides)) {
    if (auto converted = converter.convert(side)) sides.push_back(std::move(*converted));
  }
  converter.require_any_converted();
}

}  // namespace twinrun
