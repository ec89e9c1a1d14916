// Scores detections that were saved as COCO results or as KITTI label files.
#pragma once

#include <vector>

#include "evaluation/scoring/contrast.h"
#include "twinrun/score.h"

namespace twinrun {

// Both return one set for each of `options.predictions`. They also set the result's number of samples, its notes and
// its default metric.
std::vector<ScoredSet> score_coco_files(const ScoreOptions& options, ScoreResult& result);
std::vector<ScoredSet> score_kitti_files(const ScoreOptions& options, ScoreResult& result);

}  // namespace twinrun
