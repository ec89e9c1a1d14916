// The boxes job, which compares two sets of detections and explains why boxes were lost.
#pragma once

#include "twinrun/boxes_result.h"
#include "twinrun/jobs.h"

namespace twinrun {

struct BoxesOptions {
  BoxSource reference;
  BoxSource test;
  BoxRules rules;
  Precision precision = Precision::fp32;  // The precision whose rounding errors the test side is allowed.
  std::filesystem::path points;           // A folder with each frame's cloud, or the one frame's cloud.
  PillarGrid pillars;
  Settings settings;
  std::filesystem::path images;     // A folder with each frame's picture, or the one frame's, to draw the boxes on.
  std::optional<double> min_score;  // Boxes that score less are left out on both sides.
};

BoxesResult boxes(const BoxesOptions& options);

}  // namespace twinrun
