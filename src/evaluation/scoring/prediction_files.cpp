#include "evaluation/scoring/prediction_files.h"

#include <algorithm>
#include <future>
#include <set>

#include "core/fail.h"
#include "core/progress.h"
#include "core/text.h"
#include "evaluation/dataset/coco_truth.h"
#include "evaluation/dataset/kitti.h"
#include "evaluation/scoring/chance.h"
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

// For each picture of the annotations, its place among those that are scored, or -1.
std::vector<int64_t> scored_places(const CocoTruth& truth, const fs::path& split) {
  std::vector<int64_t> places(truth.file().images.size(), split.empty() ? 0 : -1);
  for (const std::string& name : split.empty() ? std::vector<std::string>() : read_split(split)) {
    const auto picture = truth.picture_named(name);
    if (!picture)
      fail_input("{} lists '{}', which is neither a file nor an id in the annotations", split.string(), name);
    places[*picture] = 0;
  }
  for (int64_t next = 0; int64_t& place : places) place = place < 0 ? -1 : next++;
  return places;
}

std::vector<Instance> in_places(std::vector<Instance> instances, const std::vector<int64_t>& places) {
  for (Instance& each : instances) each.image = places[static_cast<size_t>(each.image)];
  std::erase_if(instances, [](const Instance& each) { return each.image < 0; });
  return instances;
}

// A detector finds something in nearly every picture that has objects. If many have nothing, it was probably not run on
// them, which lowers every figure, and every difference with it.
void check_coverage(ScoredSet& set, const std::vector<Instance>& truth, const std::vector<Instance>& detections,
                    const fs::path& path, ScoreResult& result) {
  constexpr size_t noted_one_in = 10;
  std::vector<char> is_open(result.samples);
  for (const Instance& each : truth) is_open[static_cast<size_t>(each.image)] = 1;
  const auto labelled = static_cast<size_t>(std::ranges::count(is_open, 1));
  for (const Instance& each : detections) is_open[static_cast<size_t>(each.image)] = 0;
  const auto open = static_cast<size_t>(std::ranges::count(is_open, 1));
  if (open * noted_one_in <= labelled) return;
  result.notes.push_back(
      fmt::format("{} has no detection in {} of the {} pictures that have labels, and all those labels count as "
                  "missed. If it covers "
                  "only a part of the pictures, list those with --split.",
                  path.string(), open, labelled));
  if (2 * open >= labelled) set.inconclusive_reasons[""] = path.string() + " covers at most half of the pictures";
}

}  // namespace

std::vector<ScoredSet> score_coco_files(const ScoreOptions& options, ScoreResult& result) {
  const bool masks = options.iou_type == "segm";
  auto first = std::async(std::launch::async, read_coco, options.predictions.front(), masks);
  const CocoTruth truth(read_coco(options.truth, masks), options.truth);
  const CocoFile& labels = truth.file();
  const std::vector<int64_t> places = scored_places(truth, options.split);
  const std::vector<Instance> objects = in_places(labels.instances, places);
  result.samples = places.size() - static_cast<size_t>(std::ranges::count(places, -1));
  result.notes = truth.notes();
  result.metric = "AP";
  std::vector<ClassScores> classes;
  for (const CocoCategory& category : labels.categories)
    classes.push_back({labels.id_text(category.id), category.name});
  std::vector<ScoredSet> sets;
  for (const fs::path& path : options.predictions) {
    report_progress(options.settings.progress, "Scoring", sets.size(), options.predictions.size());
    const auto detections =
        in_places(truth.detections_of(sets.empty() ? first.get() : read_coco(path, masks), path, result.notes), places);
    ScoredSet& set = sets.emplace_back(score_as_coco(objects, detections, result.samples, classes, masks));
    if (options.split.empty()) check_coverage(set, objects, detections, path, result);
    const std::string chance = detections.empty() ? "" : chance_note(path, set.scores.metrics.at("AP50"));
    if (sets.size() == 1 && !chance.empty()) result.notes.push_back(chance);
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
