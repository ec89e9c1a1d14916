#include "quantization/levels.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "data/provenance.h"
#include "graph/cut.h"
#include "graph/facts.h"
#include "graph/operators.h"
#include "graph/tidy.h"

namespace twinrun {

Subject read_subject(const ModelOnBackend& side, const LevelFiles& files) {
  const graph::Model flat = graph::inlined(side.onnx()).value_or(side.onnx());
  if (graph::is_quantized(flat) || graph::weight_precision(flat) == Precision::int8)
    fail_input(
        "{} is quantized already. Give the float model that it was made from; eval and bench take this one as it is",
        side.model.string());
  // Through a file, so that folded weights stay on disk like the others. An open file outlives its folder.
  const Scratch scratch;
  graph::prepare_for_quantization(flat).save(scratch.path() / "model.onnx");
  Subject subject{.side = side.with(graph::Model::load(scratch.path() / "model.onnx")), .symmetric = files.symmetric};
  if (!files.levels.empty()) subject.choices = read_levels(files.levels, subject.side.onnx());
  if (!files.statistics.empty()) subject.calibration = read_statistics(files.statistics, subject.side.onnx());
  return subject;
}

std::vector<size_t> lowerable_nodes(const graph::Model& model, Precision usual) {
  std::vector<size_t> nodes = graph::live_nodes(model);
  const std::set<std::string> shapes = graph::shape_tensors(model);
  std::erase_if(nodes, [&](size_t index) {
    const graph::Node& node = model.nodes()[index];
    if (usual != Precision::fp16) return !graph::is_weighted_layer(model, index);
    return graph::is_exact(node) || node.op == "Cast" || shapes.contains(node.outputs.front()) ||
           !graph::can_be_fp16(model, index);
  });
  return nodes;
}

graph::PrecisionPlan Subject::lowering(const Reverted& reverted) const {
  const graph::Model& model = side.onnx();
  graph::PrecisionPlan lowering{.symmetric = symmetric, .weight_bits = calibration.weight_bits};
  for (size_t i = 0; i < model.nodes().size(); ++i) {
    Precision level = choices.usual.value();
    if (level == Precision::fp32 && !graph::is_weighted_layer(model, i)) level = Precision::int8;
    if (level == Precision::fp16 && graph::leaves_fp16_range(model, i, calibration.ranges)) level = Precision::fp32;
    lowering.levels.push_back(reverted.contains(i)        ? Precision::fp32
                              : choices.named.contains(i) ? choices.named.at(i)
                                                          : level);
  }
  return lowering;
}

graph::Model Subject::model(const Reverted& reverted) const {
  return graph::apply_precision_plan(side.onnx(), lowering(reverted), calibration.ranges);
}

bool Subject::lowers_any() const {
  const graph::PrecisionPlan made = lowering();
  const auto is_at = [&](Precision level) {
    return std::ranges::any_of(lowerable_nodes(side.onnx(), level),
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

bool has_files(const LevelFiles& files) {
  const bool has_any = !files.statistics.empty() || !files.levels.empty();
  if (files.symmetric && !has_any) fail_input("--symmetric says how --statistics are used, and there are none");
  return has_any;
}

std::pair<graph::Model, Precision> Lowerer::make(const ModelOnBackend& side) {
  Subject subject = read_subject(side, files_);
  if (!subject.choices.usual) subject.choices.usual = files_.statistics.empty() ? Precision::fp32 : Precision::int8;
  const std::set<std::string> needed = graph::quantized_tensors(subject.side.onnx(), subject.lowering());
  check_statistics(subject.calibration, side, needed, notes_);
  if (!subject.lowers_any())
    fail_input("the levels leave every layer of {} in fp32, so there is nothing to hold it against",
               side.model.string());
  return {subject.model(), needed.empty() ? Precision::fp16 : Precision::int8};
}

std::optional<ModelOnBackend> Lowerer::lower(const ModelOnBackend& side) {
  if (!side.can_cut()) return std::nullopt;
  if (!made_.contains(side.model)) made_.emplace(side.model, make(side));
  const auto& [model, level] = made_.at(side.model);
  ModelOnBackend lowered = side.with(model);
  lowered.label += fmt::format(" {}", to_string(level));
  return lowered;
}

void Lowerer::require_some() const {
  if (made_.empty()) fail_input("--statistics and --levels lower ONNX models, and no back end here runs one");
}

}  // namespace twinrun
