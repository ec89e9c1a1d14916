// The settings that one side's detector seems to have had: as given, or else as its boxes show them.
#pragma once

#include <cmath>

#include "detection/matching.h"

namespace twinrun {

struct Limits {
  std::optional<double> score_threshold;
  std::optional<double> nms_iou;
  std::optional<size_t> max_boxes;

  // What was seen, whatever the settings were.
  size_t boxes = 0;
  double lowest_score = INFINITY;
  double largest_overlap = 0;  // Between two boxes of one class in one frame.
  double largest_overlap_across_classes = 0;
  std::array<double, 3> lowest = {INFINITY, INFINITY, INFINITY};  // Of the centres.
  std::array<double, 3> highest = {-INFINITY, -INFINITY, -INFINITY};
};

Limits limits_of(const Matching& matching, size_t side);

// In the file's own axes.
std::array<double, 3> centre_of(const Matching& matching, const Box& box);

}  // namespace twinrun
