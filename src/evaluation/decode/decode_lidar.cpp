// Decodes the outputs of lidar detectors.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/arrays.h"
#include "core/fail.h"
#include "evaluation/decode/box_transforms.h"
#include "evaluation/decode/decode.h"
#include "metrics/classes.h"

namespace twinrun {
namespace {

using std::numbers::pi;

// These are the values of OpenPCDet's PointPillars.
constexpr std::array anchor_yaws = {0.0, 1.57};
constexpr double direction_offset = 0.78539;
constexpr double lidar_score_threshold = 0.1;
constexpr double lidar_most_before_nms = 4096;
constexpr double lidar_nms_iou = 0.01;
constexpr size_t lidar_most_boxes = 500;

std::vector<Detection> lidar_from_rows(const Tensors& outputs, const Decoding& decoding) {
  constexpr std::string_view wanted =
      "for lidar, `decode: boxes` takes [boxes, 9], x y z dx dy dz yaw class score; or [boxes, 7] with `scores` and "
      "`labels` named";
  const Tensor& output = pick_output(outputs, decoding.output, "output");
  if (output.size() == 0) return {};
  const Tensor rows = as_matrix(output, wanted);
  const auto count = static_cast<size_t>(rows.shape()[0]);
  const bool apart = !decoding.scores.empty();
  const Tensor& scores = apart ? pick_output(outputs, decoding.scores, "scores") : rows;
  const Tensor& labels = apart ? pick_output(outputs, decoding.labels, "labels") : rows;
  if (rows.shape()[1] != (apart ? 7 : 9) || (apart && (scores.size() != count || labels.size() != count)))
    fail_input("the outputs are {}, and {}", outputs_text(outputs), wanted);
  std::vector<Detection> found;
  for (size_t i = 0; i < count; ++i) {
    const float* at = rows.values<float>().data() + i * (apart ? 7 : 9);
    const double label = item(labels, apart ? i : i * 9 + 7);
    found.push_back({{at[0], at[1], at[2], at[3], at[4], at[5], at[6]},
                     static_cast<float>(item(scores, apart ? i : i * 9 + 8)),
                     std::abs(label) < 1e9 ? std::llrint(label) : -1});
  }
  return found;
}

// The maps of class scores, of residuals and of directions, each as [rows, columns, channels].
std::array<Tensor, 3> head_maps(const Tensors& outputs, int64_t classes) {
  const int64_t anchors = classes * std::ssize(anchor_yaws);
  const std::array channels = {anchors * classes, anchors * 7, anchors * 2};
  for (const size_t axis : {3, 1}) {
    std::array<Tensor, 3> maps;
    for (const auto& [name, tensor] : outputs) {
      // With two or seven classes, two of the maps have the same number of channels. The earlier output is then taken
      // for the scores.
      for (size_t i = 0; i < 3 && tensor.shape().size() == 4 && tensor.shape()[0] == 1; ++i) {
        if (maps[i].size() > 0 || tensor.shape()[axis] != channels[i]) continue;
        maps[i] = astype(axis == 3 ? tensor : transpose(tensor, {0, 2, 3, 1}), DType::float32);
        break;
      }
    }
    const auto is_alike = [&](const Tensor& map) {
      return map.size() > 0 && map.shape()[1] == maps[0].shape()[1] && map.shape()[2] == maps[0].shape()[2];
    };
    if (std::ranges::all_of(maps, is_alike)) return maps;
  }
  fail_input(
      "the outputs are {}. With {} classes, PointPillars' head has three maps, of {}, {} and {} channels. For other "
      "classes, list `anchors` under `decode`",
      outputs_text(outputs), classes, channels[0], channels[1], channels[2]);
}

std::vector<Detection> from_head(const Tensors& outputs, const Recipe& recipe, double threshold) {
  const std::vector<Anchor>& anchors = recipe.decoding.anchors;
  const auto [logits, residuals, directions] = head_maps(outputs, std::ssize(anchors));
  const std::vector<double>& range = recipe.pillars.range;
  const auto rows = static_cast<size_t>(logits.shape()[1]);
  const auto columns = static_cast<size_t>(logits.shape()[2]);
  // The outermost anchors sit on the edges of the range.
  const auto place = [&](size_t axis, size_t cell, size_t cells) {
    return range[axis] + (range[axis + 3] - range[axis]) * static_cast<double>(cell) /
                             static_cast<double>(std::max<size_t>(cells - 1, 1));
  };
  const size_t in_cell = anchors.size() * anchor_yaws.size();
  std::vector<Detection> found;
  for (size_t i = 0; i < rows * columns * in_cell; ++i) {
    const auto scores = logits.values<float>().subspan(i * anchors.size(), anchors.size());
    const auto label = best_class(scores);
    const float score = label ? 1 / (1 + std::exp(-scores[static_cast<size_t>(*label)])) : 0;
    if (!label || score < threshold) continue;
    const auto& [size, bottom] = anchors[i % in_cell / anchor_yaws.size()];
    const float* code = residuals.values<float>().data() + i * 7;
    const double diagonal = std::hypot(size[0], size[1]);
    const double turn = code[6] + anchor_yaws[i % anchor_yaws.size()] - direction_offset;
    const bool backwards = directions.values<float>()[2 * i + 1] > directions.values<float>()[2 * i];
    found.push_back({{place(0, i / in_cell % columns, columns) + code[0] * diagonal,
                      place(1, i / in_cell / columns, rows) + code[1] * diagonal, bottom + (0.5 + code[2]) * size[2],
                      size[0] * std::exp(code[3]), size[1] * std::exp(code[4]), size[2] * std::exp(code[5]),
                      turn - std::floor(turn / pi) * pi + direction_offset + (backwards ? pi : 0)},
                     score,
                     *label});
  }
  return found;
}

}  // namespace

Tensor decode_lidar(const Tensors& outputs, const Recipe& recipe) {
  using enum BoxTransform::Kind;
  const Decoding decoding = recipe.decode_function.empty() ? recipe.decoding : Decoding{};
  const bool is_head = decoding.kind == Decoding::Kind::pointpillars;
  const double threshold = decoding.score_threshold.value_or(is_head ? lidar_score_threshold : 1e-30);
  std::vector<Detection> found = is_head ? from_head(outputs, recipe, threshold) : lidar_from_rows(outputs, decoding);
  std::vector<BoxTransform> transforms = {{min_score, threshold}};
  if (is_head || decoding.nms_iou)
    transforms.insert(transforms.end(),
                      {{top_k, lidar_most_before_nms}, {nms, decoding.nms_iou.value_or(lidar_nms_iou), true}});
  if (is_head || decoding.max_boxes)
    transforms.push_back({top_k, static_cast<double>(decoding.max_boxes.value_or(lidar_most_boxes))});
  apply_transforms(found, transforms);
  std::vector<double> rows;
  for (const auto& [box, score, label] : found)
    rows.insert(rows.end(), {box.x, box.y, box.z, box.dx, box.dy, box.dz, box.yaw, static_cast<double>(label), score});
  return from_doubles(DType::float32, {std::ssize(found), 9}, rows);
}

}  // namespace twinrun
