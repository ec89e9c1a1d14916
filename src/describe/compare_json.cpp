#include "describe/compare_json.h"

#include <nlohmann/json.hpp>

#include "describe/boxes.h"
#include "describe/common_json.h"
#include "describe/sequence.h"
#include "describe/stages.h"

namespace twinrun {
namespace {

Json optional_number(const std::optional<double>& value) { return value ? json_number(*value) : Json(); }

template <typename Item>
Json list(const std::vector<Item>& items, Json (*convert)(const Item&)) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

Json extreme_json(const Extreme& extreme) {
  return {{"error", json_number(extreme.error)},
          {"sample", extreme.sample},
          {"index", extreme.index},
          {"reference", json_number(extreme.reference)},
          {"test", json_number(extreme.test)}};
}

Json output_json(const OutputResult& output) {
  return {{"name", output.name},
          {"test_name", output.test_name},
          {"paired_by", output.paired_by},
          {"dtype", to_string(output.dtype)},
          {"shape", output.shape},
          {"verdict", to_string(output.verdict)},
          {"reason", output.reason},
          {"bound", output.bound},
          {"noise_ratio", optional_number(output.noise_ratio)},
          {"noise_limit", output.noise_limit},
          {"max_abs", extreme_json(output.max_abs)},
          {"max_rel", extreme_json(output.max_rel)},
          {"relative_l2", json_number(output.relative_l2)},
          {"cosine", json_number(output.cosine)},
          {"snr_db", json_number(output.snr_db)},
          {"out_of_bounds", output.out_of_bounds},
          {"top1_rows", output.top1_rows},
          {"top1_changes", output.top1_changes},
          {"samples", output.samples},
          {"failed_samples", output.failed_samples},
          {"worst_sample", output.worst_sample},
          {"informative", output.informative}};
}

Json check_json(const Check& check) {
  return {{"name", check.name},
          {"verdict", to_string(check.verdict)},
          {"reason", check.reason},
          {"precision", to_string(check.precision)},
          {"outputs", list(check.outputs, output_json)},
          {"unpaired_reference", check.unpaired_reference},
          {"unpaired_test", check.unpaired_test},
          {"boxes", check.boxes ? json_of(*check.boxes) : Json()}};
}

Json pattern_json(const Pattern& pattern) {
  return {{"kind", pattern.kind}, {"output", pattern.output}, {"text", pattern.text}};
}

Json source_json(const std::optional<Source>& source) {
  return source ? Json{{"call", source->call}, {"file", source->file}, {"line", source->line}} : Json();
}

Json culprit_json(const Culprit& culprit) {
  return {{"kind", culprit.kind},
          {"nodes", culprit.nodes},
          {"descriptions", culprit.descriptions},
          {"detail", culprit.detail},
          {"noise_ratio", json_number(culprit.noise_ratio)},
          {"output_noise_ratio", optional_number(culprit.output_noise_ratio)},
          {"right_side", culprit.right_side},
          {"third_opinion", culprit.third_opinion},
          {"repro", culprit.repro},
          {"source", source_json(culprit.source)}};
}

Json layer_json(const Layer& layer) {
  return {{"node", layer.node},
          {"description", layer.description},
          {"tensor", layer.tensor},
          {"status", layer.status},
          {"noise_ratio", optional_number(layer.noise_ratio)},
          {"own_noise_ratio", optional_number(layer.own_noise_ratio)},
          {"max_abs_error", json_number(layer.max_abs_error)},
          {"relative_l2", json_number(layer.relative_l2)},
          {"source", source_json(layer.source)},
          {"nodes", layer.nodes}};
}

Json unreached_json(const Unreached& part) { return {{"node", part.node}, {"what", part.what}}; }

Json not_run_json(const NotRun& each) {
  return {{"check", each.check}, {"reason", each.reason}, {"advice", each.advice}, {"waived", each.waived}};
}

Json comparison_json(const Comparison& comparison) {
  Json location;
  if (comparison.location) {
    location = {{"answer", comparison.location->answer},
                {"reason", comparison.location->reason},
                {"probes", comparison.location->probes}};
  }
  return {{"verdict", to_string(comparison.verdict)},
          {"headline", comparison.headline},
          {"scope", comparison.scope},
          {"scope_text", comparison.scope_text},
          {"reference", json_of(comparison.reference)},
          {"test", json_of(comparison.test)},
          {"precision_lowered", comparison.precision_lowered},
          {"checks", list(comparison.checks, check_json)},
          {"not_run", list(comparison.not_run, not_run_json)},
          {"causes", list<Cause>(comparison.causes, json_of)},
          {"patterns", list(comparison.patterns, pattern_json)},
          {"culprits", list(comparison.culprits, culprit_json)},
          {"location", location},
          {"layers", list(comparison.layers, layer_json)},
          {"resolution", comparison.resolution ? json_number(*comparison.resolution) : Json()},
          {"unreached", list(comparison.unreached, unreached_json)},
          {"sequence", comparison.sequence ? json_of(*comparison.sequence) : Json()},
          {"stages", comparison.stages ? json_of(*comparison.stages) : Json()},
          {"notes", comparison.notes},
          {"error", comparison.error ? json_of(*comparison.error) : Json()}};
}

}  // namespace

std::string compare_fields(const CompareResult& result) {
  return dump_json({{"samples", result.samples},
                    {"seeded_inputs", result.seeded_inputs},
                    {"comparisons", list(result.comparisons, comparison_json)},
                    {"notes", result.notes}});
}

}  // namespace twinrun
