#include "twinrun/score.h"

#include <future>

#include "core/fail.h"
#include "core/progress.h"
#include "data/provenance.h"
#include "evaluation/scoring/contrast.h"
#include "evaluation/scoring/detections.h"
#include "evaluation/scoring/prediction_files.h"

namespace twinrun {
namespace {

void check_score_options(const ScoreOptions& options, bool coco) {
  if (!coco && options.protocol != "kitti") fail_input("the protocol is '{}'; it is coco or kitti", options.protocol);
  if (options.iou_type != "bbox" && options.iou_type != "segm")
    fail_input("--iou-type is '{}'; it takes bbox or segm", options.iou_type);
  if (options.predictions.empty()) fail_input("no predictions were given; they come after the labels");
  if (options.contrast.max_drop && options.predictions.size() < 2)
    fail_input("--max-drop holds later predictions against the first, and only one set was given");
  if (coco && options.loose) fail_input("--loose is for kitti, and this is coco");
  if (!coco && options.iou_type != "bbox") fail_input("--iou-type is for coco; kitti gives bbox, bev and 3d together");
}

}  // namespace

ScoreResult score(const ScoreOptions& options) {
  const bool coco = options.protocol == "coco";
  check_score_options(options, coco);
  std::vector<fs::path> files = options.predictions;
  files.insert(files.begin(), options.truth);
  auto hashes = std::async(std::launch::async, hash_files, files);

  ScoreResult result{.protocol = options.protocol, .provenance = this_machine()};
  std::vector<ScoredSet> sets = coco ? score_coco_files(options, result) : score_kitti_files(options, result);
  for (size_t i = 0; i < sets.size(); ++i) sets[i].scores.name = options.predictions[i];
  if (sets.size() > 1) report_progress(options.settings.progress, "Drawing intervals");
  const std::string doubt = why_inconclusive(sets.front(), "");
  contrast_sets(result, std::move(sets), options.contrast, options.settings.seed);
  if (result.verdict && !doubt.empty()) mark_inconclusive(result, doubt);
  replace_undefined(result, coco ? -1 : 0);
  result.provenance.seed = options.settings.seed;
  result.provenance.files = hashes.get();
  result.provenance.settings = {{"overlap", coco            ? options.iou_type
                                            : options.loose ? "loose"
                                                            : "strict"},
                                {"bootstrap", std::to_string(options.contrast.bootstrap)}};
  return result;
}

}  // namespace twinrun
