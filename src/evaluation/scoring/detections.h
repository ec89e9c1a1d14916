// COCO and KITTI scores of detections in memory, with their per-class figures.
#pragma once

#include "core/box.h"
#include "core/instance.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// `classes` have their ids and names, one for each category.
ScoredSet score_as_coco(const std::vector<Instance>& truth, const std::vector<Instance>& detections, size_t images,
                        std::vector<ClassScores> classes, bool masks);

ScoredSet score_as_kitti(const std::vector<BoxList>& truth, const std::vector<BoxList>& detections, bool loose);
// The strictest figure for cars that a scorer has.
std::string usual_kitti_metric(const Scorer& scorer);

// pycocotools and KITTI's devkit have numbers for a figure that has no labels behind it: -1 and 0.
void replace_undefined(ScoreResult& result, double value);

}  // namespace twinrun
