// Where boxes come from, and the rules that they are compared by. docs/boxes.md describes each field's flag.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

struct BoxSource {
  std::filesystem::path path;  // A file, or a folder with a file for each frame.
  Tensors frames;              // Instead of a path: a [boxes, columns] tensor under each frame's name.
  std::string format;          // "xyxy", "yolo", "coco", "rotated", "kitti" or "lidar".
  std::vector<std::string> columns;
  bool degrees = false;
};

struct BoxRules {
  double iou = 0.5;
  std::optional<double> distance;  // The largest distance between matching centres. If set, it replaces the IoU.
  std::string overlap;             // "2d", "bev" or "3d". If empty, the fullest kind that both sides support.

  // The detector's own settings. With them, a box that rounding pushed across one of these limits counts as harmless.
  std::optional<double> score_threshold;
  std::optional<double> nms_iou;
  std::optional<size_t> max_boxes;
  std::vector<double> range;  // The lowest x, y and z of a centre, then the highest; z may be left out.

  // Gates. Any of them replaces the default verdict.
  std::optional<double> min_recall;
  std::optional<size_t> max_extra;
  std::map<std::string, double> tolerances;  // The largest error allowed, by the name of the field.
};

// The outputs of a model that hold detections, by the reference's names.
struct BoxOutputs {
  std::string boxes;  // Empty if the model has no box outputs.
  std::string scores;
  std::string labels;
  std::string count;   // The output that says how many rows of each picture are not padding.
  std::string format;  // "xyxy" if empty.
  std::vector<std::string> columns;
  BoxRules rules;
};

struct PillarGrid {
  std::vector<double> size;   // The size of a pillar along x and y.
  std::vector<double> range;  // The lowest x, y and z, then the highest.
  std::optional<size_t> max_pillars;
  std::optional<size_t> max_points;  // In one pillar.
  size_t point_fields = 4;           // The number of floats for each point in a .bin file.
};

}  // namespace twinrun
