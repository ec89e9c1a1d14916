#include "evaluation/scoring/prediction_files.h"

#include <algorithm>
#include <future>
#include <set>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "evaluation/dataset/coco_truth.h"
#include "evaluation/dataset/kitti.h"
#include "evaluation/scoring/detections.h"
#include "metrics/kitti_ap.h"

namespace twinrun {
namespace {

// A folder of labels usually holds the training frames too, so the predictions say which frames are meant.
std::vector<std::string> frames_to_score(const ScoreOptions& options, std::vector<std::string>& notes) {
  const size_t labelled = kitti_frames(options.truth).size();
  std::vector<std::set<std::string>> present;
  std::set<std::string> all;
  for (const fs::path& folder : options.predictions) {
    const std::vector<std::string> own = kitti_frames(folder);
    present.emplace_back(own.begin(), own.end());
    all.insert(own.begin(), own.end());
  }
  std::vector<std::string> frames =
      options.split.empty() ? std::vector(all.begin(), all.end()) : read_split(options.split);
  if (options.split.empty() && labelled > frames.size()) {
    notes.push_back(
        fmt::format("Only the {} of {} labelled frames that have a file of predictions are scored. If a frame without "
                    "detections gets no file, list the frames with --split.",
                    frames.size(), labelled));
  }
  for (size_t i = 0; i < present.size(); ++i) {
    const auto absent = static_cast<size_t>(
        std::ranges::count_if(frames, [&](const auto& frame) { return !present[i].contains(frame); }));
    if (absent > 0)
      notes.push_back(fmt::format("{} lacks {}, scored as without detections.", options.predictions[i].string(),
                                  counted(absent, "frame")));
  }
  return frames;
}

std::vector<std::string> other_kitti_classes(const std::vector<BoxList>& frames) {
  std::set<std::string> names;
  for (const BoxList& frame : frames) {
    for (const Box& box : frame.boxes) names.insert(lowercase(box.label));
  }
  for (const std::string_view name : kitti_classes) names.erase(lowercase(std::string(name)));
  return {names.begin(), names.end()};
}

}  // namespace

std::vector<ScoredSet> score_coco_files(const ScoreOptions& options, ScoreResult& result) {
  const bool masks = options.iou_type == "segm";
  auto first = std::async(std::launch::async, read_coco, options.predictions.front(), masks);
  const CocoTruth truth(read_coco(options.truth, masks), options.truth);
  const CocoFile& labels = truth.file();
  result.samples = labels.images.size();
  result.notes = truth.notes();
  result.metric = "AP";
  std::vector<ClassScores> classes;
  for (const CocoCategory& category : labels.categories)
    classes.push_back({labels.id_text(category.id), category.name});
  std::vector<ScoredSet> sets;
  for (const fs::path& path : options.predictions) {
    report_progress(options.settings.progress, "Scoring", sets.size(), options.predictions.size());
    const auto detections =
        truth.detections_of(sets.empty() ? first.get() : read_coco(path, masks), path, result.notes);
    sets.push_back(score_as_coco(labels.instances, detections, result.samples, classes, masks));
  }
  return sets;
}

std::vector<ScoredSet> score_kitti_files(const ScoreOptions& options, ScoreResult& result) {
  const std::vector<std::string> frames = frames_to_score(options, result.notes);
  const std::vector<BoxList> truth = read_kitti(options.truth, frames, false);
  result.samples = frames.size();
  std::vector<ScoredSet> sets;
  for (const fs::path& folder : options.predictions) {
    report_progress(options.settings.progress, "Scoring", sets.size(), options.predictions.size());
    const std::vector<BoxList> detections = read_kitti(folder, frames, true);
    if (const auto others = other_kitti_classes(detections); !others.empty())
      result.notes.push_back(
          fmt::format("{} has classes that are not scored: {}. KITTI's are Car, Pedestrian and Cyclist.",
                      folder.string(), quoted_list(others)));
    sets.push_back(score_as_kitti(truth, detections, options.loose));
  }
  if (std::ranges::all_of(sets.front().scores.classes, [](const ClassScores& each) { return each.labels == 0; }))
    fail_input("{} labels no Car, Pedestrian or Cyclist in these frames, so there is nothing to score against",
               options.truth.string());
  result.metric = usual_kitti_metric(sets.front().scorer);
  return sets;
}

}  // namespace twinrun
