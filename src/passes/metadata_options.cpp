#include "passes/metadata_options.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/json.h"
#include "model/format.h"

namespace twinrun {
namespace {

using Head = ModelMetadata::Head;

std::string form_of(const ModelOnBackend& side) {
  const ModelMetadata& metadata = *side.metadata;
  return dump_json({{"end_to_end", metadata.head == Head::end_to_end},
                    {"nms", metadata.head == Head::nms},
                    {"in_shares", has_boxes_in_shares(side)},
                    {"score_threshold", metadata.score_threshold},
                    {"nms_iou", metadata.nms_iou},
                    {"max_boxes", metadata.max_boxes},
                    {"across_classes", metadata.across_classes}});
}

void fit_checkpoint(Sides& sides) {
  auto& reference = sides.front().side;
  if (!reference || !reference->metadata || !reference->metadata->is_checkpoint) return;
  std::string form;
  for (const PendingSide& test : sides) {
    if (!test.side || !test.side->metadata || test.side->metadata->is_checkpoint) continue;
    if (!form.empty() && form != form_of(*test.side))
      fail_input("the exports end in different ways, as with and without NMS. Compare each by itself");
    form = form_of(*test.side);
  }
  if (!form.empty()) reference->overrides.emplace_back("setting.form", form);
}

// Whether some side's file fixes the size of the picture.
bool has_fixed_size(const PendingSide& pending) {
  const auto& side = pending.side;
  if (!side || !side->graph) return false;
  const std::vector<Port> inputs = side->graph->inputs();
  return inputs.size() != 1 || !inputs.front().axes || inputs.front().axes->size() != 4 ||
         (*inputs.front().axes)[2].size > 0;
}

}  // namespace

std::shared_ptr<const ModelMetadata> export_metadata(const Sides& sides) {
  for (size_t i = 1; i <= sides.size(); ++i) {
    if (const auto& side = sides[i % sides.size()].side; side && side->metadata) return side->metadata;
  }
  return nullptr;
}

bool has_boxes_in_shares(const ModelOnBackend& side) {
  return has_format(side.model, FormatKind::litert) && side.metadata && side.metadata->has_boxes() &&
         side.metadata->head == Head::raw;
}

void follow_metadata(Sides& sides, CompareOptions& options) {
  const auto metadata = export_metadata(sides);
  if (!metadata) return;
  fit_checkpoint(sides);
  InputOptions& inputs = options.inputs;
  const auto [height, width] = metadata->size;
  const bool declares_shape = std::ranges::any_of(sides, [](const PendingSide& each) {
    return has_fixed_size(each) || (each.side && has_format(each.side->model, FormatKind::litert));
  });
  if (inputs.shapes.empty() && !inputs.pictures.height && !declares_shape) {
    inputs.pictures.height = height;
    inputs.pictures.width = width;
    if (inputs.paths.empty() && inputs.samples.empty())
      inputs.shapes[""] = {metadata->batch, metadata->channels, height, width};
  }
  // Rows that are sorted by score change places where two scores nearly tie.
  BoxOutputs& boxes = options.criteria.box_outputs;
  const auto& reference = sides.front().side;
  if (metadata->head == Head::raw || metadata->task != "detect" || !metadata->has_boxes() || !boxes.boxes.empty() ||
      !reference || !reference->metadata || !(reference->metadata->is_checkpoint || reference->graph))
    return;
  boxes.boxes = reference->graph ? reference->graph->outputs().front().name : "output0";
  boxes.rules.max_boxes = boxes.rules.max_boxes.value_or(metadata->max_boxes);
  if (metadata->head != Head::nms) return;
  boxes.rules.score_threshold = boxes.rules.score_threshold.value_or(metadata->score_threshold);
  boxes.rules.nms_iou = boxes.rules.nms_iou.value_or(metadata->nms_iou);
}

}  // namespace twinrun
