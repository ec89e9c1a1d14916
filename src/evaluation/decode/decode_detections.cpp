// Decodes the outputs of 2D detectors.
#include <algorithm>
#include <cmath>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/text.h"
#include "evaluation/decode/box_transforms.h"
#include "evaluation/decode/decode.h"
#include "metrics/classes.h"

namespace twinrun {
namespace {

using Kind = Decoding::Kind;
using BoxOrder = Decoding::BoxOrder;
using Detections = std::vector<Detection>;

// The defaults with which the YOLO models are usually validated.
constexpr double yolo_score_threshold = 0.001;
constexpr double yolo_most_before_nms = 30'000;
constexpr size_t yolo_most_boxes = 300;

std::span<const float> row_of(const Tensor& matrix, int64_t row) {
  return matrix.values<float>().subspan(static_cast<size_t>(row * matrix.shape()[1]),
                                        static_cast<size_t>(matrix.shape()[1]));
}

Solid box_from(std::span<const float> values, BoxOrder format) {
  const std::array<double, 4> at = {values[0], values[1], values[2], values[3]};
  if (format == BoxOrder::cxcywh) return {.x = at[0], .y = at[1], .dx = at[2], .dy = at[3]};
  const size_t x = format == BoxOrder::yxyx ? 1 : 0;
  return {.x = (at[x] + at[x + 2]) / 2,
          .y = (at[1 - x] + at[3 - x]) / 2,
          .dx = at[x + 2] - at[x],
          .dy = at[3 - x] - at[1 - x]};
}

int64_t class_from(double value) { return std::abs(value) < 1e9 ? std::llrint(value) : -1; }

Detections from_rows(const Tensors& outputs, const Decoding& decoding) {
  constexpr std::string_view wanted =
      "`decode: boxes` takes [boxes, 6], x1 y1 x2 y2 score class; or [boxes, 4] with `scores` and `labels` named";
  const Tensor& output = pick_output(outputs, decoding.output, "output");
  if (output.size() == 0) return {};
  const Tensor rows = as_matrix(output, wanted);
  const Tensor* scores = decoding.scores.empty() ? nullptr : &pick_output(outputs, decoding.scores, "scores");
  const Tensor* labels = decoding.labels.empty() ? nullptr : &pick_output(outputs, decoding.labels, "labels");
  const auto count = static_cast<size_t>(rows.shape()[0]);
  if (rows.shape()[1] != 4 + (scores == nullptr ? 1 : 0) + (labels == nullptr ? 1 : 0) ||
      (scores != nullptr && scores->size() != count) || (labels != nullptr && labels->size() != count))
    fail_input("the outputs are {}, and {}", outputs_text(outputs), wanted);
  Detections found;
  for (size_t i = 0; i < count; ++i) {
    const auto row = row_of(rows, static_cast<int64_t>(i));
    found.push_back({box_from(row, decoding.box_format),
                     scores != nullptr ? static_cast<float>(item(*scores, i)) : row[4],
                     class_from(labels != nullptr ? item(*labels, i) : row.back())});
  }
  return found;
}

Detections from_ssd(const Tensor& output) {
  if (output.shape().empty() || output.shape().back() != 7)
    fail_input("the output is {}, and `decode: ssd` takes rows of 7: picture, class, score, x1, y1, x2, y2",
               type_text(output));
  const Tensor rows = astype(output, DType::float32).reshape({static_cast<int64_t>(output.size() / 7), 7});
  Detections found;
  for (int64_t i = 0; i < rows.shape()[0] && row_of(rows, i)[0] != -1; ++i) {
    const auto row = row_of(rows, i);
    found.push_back({box_from(row.subspan(3), BoxOrder::xyxy), row[2], class_from(row[1])});
  }
  return found;
}

// Returns the grid cell (x, y) and the stride of each row of YOLOX's output, from the finest grid to the coarsest.
std::vector<std::array<double, 3>> yolox_cells(const Placement& placement, int64_t rows) {
  std::vector<std::array<double, 3>> cells;
  for (int64_t stride = 8; stride <= 64 && std::ssize(cells) < rows; stride *= 2) {
    for (int64_t y = 0; y < placement.input[0] / stride; ++y) {
      for (int64_t x = 0; x < placement.input[1] / stride; ++x)
        cells.push_back({static_cast<double>(x), static_cast<double>(y), static_cast<double>(stride)});
    }
  }
  if (std::ssize(cells) != rows)
    fail_input("the output has {} rows, and YOLOX's grids of stride 8, 16 and 32 over {}x{} have another number", rows,
               placement.input[0], placement.input[1]);
  return cells;
}

Detections from_yolo(const Tensor& output, const Decoding& decoding, const Placement& placement, float threshold) {
  const bool has_objectness = decoding.kind != Kind::yolov8;
  Tensor rows = as_matrix(output, has_objectness ? "YOLOv5 and YOLOX give [1, boxes, 5 + classes]"
                                                 : "YOLOv8 gives [1, 4 + classes, boxes]");
  if (!has_objectness) rows = transpose(rows, {1, 0});
  const int64_t first_class = has_objectness ? 5 : 4;
  // An output with more columns than rows, and more than any model has classes, is probably the transposed layout of
  // another YOLO version.
  constexpr int64_t most_columns = 1300;
  if (rows.shape()[1] <= first_class || (rows.shape()[1] > most_columns && rows.shape()[1] > rows.shape()[0]))
    fail_input("the output is {}. YOLOv5 and YOLOX give [1, boxes, 5 + classes], and YOLOv8 [1, 4 + classes, boxes]",
               type_text(output));
  const auto cells =
      decoding.kind == Kind::yolox ? yolox_cells(placement, rows.shape()[0]) : std::vector<std::array<double, 3>>();
  Detections found;
  for (int64_t i = 0; i < rows.shape()[0]; ++i) {
    const auto row = row_of(rows, i);
    const float objectness = has_objectness ? row[4] : 1;
    if (!(objectness > threshold)) continue;
    Solid box = box_from(row, BoxOrder::cxcywh);
    if (!cells.empty()) {
      const auto [x, y, stride] = cells[static_cast<size_t>(i)];
      box = {.x = (box.x + x) * stride,
             .y = (box.y + y) * stride,
             .dx = std::exp(box.dx) * stride,
             .dy = std::exp(box.dy) * stride};
    }
    const auto scores = row.subspan(static_cast<size_t>(first_class));
    const auto best = decoding.multi_label ? std::nullopt : best_class(scores);
    for (int64_t label = 0; label < std::ssize(scores); ++label) {
      const float score = scores[static_cast<size_t>(label)] * objectness;
      if (score > threshold && (decoding.multi_label || label == best)) found.push_back({box, score, label});
    }
  }
  return found;
}

Detections from_detr(const Tensors& outputs, const Decoding& decoding) {
  constexpr std::string_view wanted =
      "`decode: detr` takes logits [1, queries, classes + 1], then boxes [1, queries, 4]";
  if (outputs.size() < 2) fail_input("the outputs are {}, and {}", outputs_text(outputs), wanted);
  const auto is_boxes = [&](size_t i) {
    return !outputs[i].tensor.shape().empty() && outputs[i].tensor.shape().back() == 4;
  };
  const bool boxes_first = is_boxes(0) && !is_boxes(1);
  const Tensor boxes = as_matrix(
      pick_output(outputs, decoding.output.empty() ? (boxes_first ? "0" : "1") : decoding.output, "output"), wanted);
  Tensor logits = copy(as_matrix(
      pick_output(outputs, decoding.scores.empty() ? (boxes_first ? "1" : "0") : decoding.scores, "scores"), wanted));
  if (boxes.shape() != Shape{logits.shape()[0], 4} || logits.shape()[1] < 2)
    fail_input("the outputs are {}, and {}", outputs_text(outputs), wanted);
  const auto columns = static_cast<size_t>(logits.shape()[1]);
  Detections found;
  for (int64_t i = 0; i < boxes.shape()[0]; ++i) {
    const auto scores = logits.mutable_values<float>().subspan(static_cast<size_t>(i) * columns, columns);
    softmax(scores);
    // The last class is "no object".
    if (const auto best = best_class(scores.first(columns - 1)))
      found.push_back({box_from(row_of(boxes, i), BoxOrder::cxcywh), scores[static_cast<size_t>(*best)], *best});
  }
  return found;
}

std::vector<BoxTransform> transforms_of(const Decoding& decoding, bool is_yolo) {
  if (decoding.transforms) return *decoding.transforms;
  using enum BoxTransform::Kind;
  std::vector<BoxTransform> transforms;
  const double usual_iou = decoding.kind == Kind::yolov5 ? 0.6 : decoding.kind == Kind::yolov8 ? 0.7 : 0.65;
  if (is_yolo) transforms.push_back({top_k, yolo_most_before_nms});
  if (is_yolo || decoding.nms_iou)
    transforms.push_back({nms, decoding.nms_iou.value_or(usual_iou), decoding.across_classes});
  if (is_yolo || decoding.max_boxes)
    transforms.push_back({top_k, static_cast<double>(decoding.max_boxes.value_or(yolo_most_boxes))});
  if (decoding.clip.value_or(is_yolo)) transforms.push_back({clip});
  return transforms;
}

}  // namespace

Tensor decode_detections(const Tensors& outputs, const Decoding& decoding, const Placement& placement) {
  const Kind kind = decoding.kind;
  const bool is_yolo = kind == Kind::yolov5 || kind == Kind::yolov8 || kind == Kind::yolox;
  const auto threshold = static_cast<float>(decoding.score_threshold.value_or(is_yolo ? yolo_score_threshold : 0));
  Detections found = kind == Kind::detr  ? from_detr(outputs, decoding)
                     : kind == Kind::ssd ? from_ssd(pick_output(outputs, decoding.output, "output"))
                     : is_yolo
                         ? from_yolo(pick_output(outputs, decoding.output, "output"), decoding, placement, threshold)
                         : from_rows(outputs, decoding);
  std::erase_if(found, [&](const Detection& each) { return !(each.score > threshold); });
  const bool normalized = decoding.normalized.value_or(kind == Kind::ssd || kind == Kind::detr);
  if (normalized && placement.input[0] == 0)
    fail_input("boxes between 0 and 1 need the picture's size, which arrays have only with `preprocess`");
  for (size_t axis = 0; axis < 2 && decoding.mapping != Decoding::Mapping::none; ++axis) {
    const bool undoes = decoding.mapping == Decoding::Mapping::undo;
    const double factor = undoes ? (normalized ? static_cast<double>(placement.input[axis]) : 1) / placement.scale[axis]
                                 : static_cast<double>(placement.original[axis]);
    const double shift = undoes ? placement.offset[axis] / placement.scale[axis] : 0;
    for (Detection& each : found) {
      each.box.*(axis == 0 ? &Solid::y : &Solid::x) = each.box.*(axis == 0 ? &Solid::y : &Solid::x) * factor - shift;
      each.box.*(axis == 0 ? &Solid::dy : &Solid::dx) *= factor;
    }
  }
  apply_transforms(found, transforms_of(decoding, is_yolo),
                   placement.original[0] > 0 ? placement.original : std::array<int64_t, 2>{INT32_MAX, INT32_MAX});
  std::vector<double> rows;
  for (const auto& [box, score, label] : found)
    rows.insert(rows.end(), {box.x - box.dx / 2, box.y - box.dy / 2, box.x + box.dx / 2, box.y + box.dy / 2, score,
                             static_cast<double>(label)});
  return from_doubles(DType::float32, {std::ssize(found), 6}, rows);
}

}  // namespace twinrun
