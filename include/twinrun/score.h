// The score job, which computes COCO and KITTI scores of saved predictions.
#pragma once

#include "twinrun/jobs.h"
#include "twinrun/score_result.h"

namespace twinrun {

// How later sets of predictions are compared with the first.
struct Contrast {
  std::string metric;              // If empty, the task's main metric is used.
  std::optional<double> max_drop;  // A gate on that metric.
  size_t bootstrap = 1000;         // Resamples for the confidence intervals. Zero turns them off.
};

struct ScoreOptions {
  std::string protocol;  // "coco" or "kitti".
  std::filesystem::path truth;
  std::vector<std::filesystem::path> predictions;
  std::string iou_type = "bbox";  // COCO: "bbox" or "segm".
  std::filesystem::path split;    // A list of the pictures or frames to score.
  bool loose = false;             // KITTI: use the lower overlap thresholds for bev and 3d.
  Contrast contrast;
  Settings settings;
};

ScoreResult score(const ScoreOptions& options);

}  // namespace twinrun
