// COCO and KITTI scores of detections in memory, with their per-class figures.
#pragma once

#include "core/box.h"
#include "core/instance.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// `classes` has one entry for each category, with its id and name set.
ScoredSet score_as_coco(const std::vector<Instance>& truth, const std::vector<Instance>& detections, size_t images,
                        std::vector<ClassScores> classes, bool masks);

ScoredSet score_as_kitti(const std::vector<BoxList>& truth, const std::vector<BoxList>& detections, bool loose);
// The default metric: moderate cars in 3D if the scorer has that, else in bird's-eye view, else in 2D.
std::string usual_kitti_metric(const Scorer& scorer);

// Replaces each NaN metric with `value`. For a metric without labels, pycocotools reports -1 and KITTI's devkit 0.
void replace_undefined(ScoreResult& result, double value);

}  // namespace twinrun
