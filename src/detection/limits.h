// Works out the thresholds and caps of one side's detector, which explain why it lacks a box.
#pragma once

#include <cmath>

#include "detection/matching.h"

namespace twinrun {

// The settings of one side's detector, and the extremes among its boxes.
struct DetectorLimits {
  // Each is as the user gave it, or else inferred from the boxes. It is absent if they do not show it.
  std::optional<double> score_threshold;
  std::optional<double> nms_iou;
  std::optional<size_t> max_boxes;

  // These are observed in the boxes, whatever the settings were.
  size_t boxes = 0;
  double lowest_score = INFINITY;
  double largest_overlap = 0;  // Between two boxes of one class in one frame.
  double largest_overlap_across_classes = 0;
  std::array<double, 3> lowest = {INFINITY, INFINITY, INFINITY};  // Of the boxes' centres, on each axis.
  std::array<double, 3> highest = {-INFINITY, -INFINITY, -INFINITY};
};

DetectorLimits limits_of(const Matching& matching, size_t side);

// The centre of a box, in the axes that its file uses.
std::array<double, 3> centre_of(const Matching& matching, const Box& box);

}  // namespace twinrun
