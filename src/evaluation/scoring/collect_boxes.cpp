// The collectors for detections in pictures and in point clouds.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"
#include "evaluation/dataset/camera.h"
#include "evaluation/scoring/chance.h"
#include "evaluation/scoring/class_map.h"
#include "evaluation/scoring/collector.h"
#include "evaluation/scoring/detections.h"
#include "formats/box_rows.h"
#include "metrics/classes.h"
#include "metrics/voc_ap.h"

namespace twinrun {
namespace {

class DetectionCollector : public Collector {
 public:
  explicit DetectionCollector(const Plan& plan) : plan_(plan), classes_(plan), slots_(plan.dataset.items.size(), -1) {}

  void add(size_t index, const Tensor& prediction) override {
    slots_[index] = samples_++;
    for (size_t first = 0; first < prediction.size(); first += 6) {
      const auto row = prediction.values<float>().subspan(first, 6);
      const std::array<double, 4> box = {row[0], row[1], double{row[2]} - row[0], double{row[3]} - row[1]};
      found_.push_back({slots_[index], std::llrint(row[5]), box, box[2] * box[3], row[4]});
    }
  }

  void follow(const Collector& first) override {
    skips_parent_ = dynamic_cast<const DetectionCollector&>(first).skips_parent_;
  }

  ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) override {
    const bool is_first = !skips_parent_;
    if (is_first) skips_parent_ = skips_parent_class(plan_, found_);
    classes_ = ClassMap(plan_, skips_parent_ == true);
    for (Instance& each : found_) {
      const auto place = classes_.place_of(static_cast<double>(each.category));
      each.category = place ? static_cast<int64_t>(*place) : -1;
    }
    std::erase_if(found_, [](const Instance& each) { return each.category < 0; });
    classes_.add_note(run.backend.name, notes);
    const Dataset& dataset = plan_.dataset;
    std::vector<Instance> truth;
    for (const Instance& object : dataset.objects) {
      if (const int64_t slot = slots_[static_cast<size_t>(object.image)]; slot >= 0)
        truth.emplace_back(object).image = slot;
    }
    const auto voc = std::make_shared<VocCurves>(truth, found_, dataset.classes.size(), plan_.recipe.voc_iou,
                                                 plan_.recipe.voc_counts_edges);
    std::vector<Instance> capped;
    std::map<int64_t, size_t> counts;
    for (size_t i = 0; i < found_.size(); ++i) {
      if (i > 0 && found_[i].image != found_[i - 1].image) counts.clear();
      if (++counts[found_[i].category] <= plan_.recipe.coco_max_detections) capped.push_back(found_[i]);
    }
    std::vector<ClassScores> classes;
    for (const Category& category : dataset.classes) classes.push_back({category.id, category.name});
    ScoredSet set = score_as_coco(truth, capped, static_cast<size_t>(samples_), classes, false);
    for (const auto& [name, eleven_points] : {std::pair{"mAP", false}, {"mAP11", true}}) {
      const std::vector<double> precisions =
          voc->precisions(std::vector<uint32_t>(static_cast<size_t>(samples_), 1), eleven_points);
      for (ClassScores& each : set.scores.classes)
        each.metrics[name] =
            precisions[static_cast<size_t>(std::ranges::find(classes, each.id, &ClassScores::id) - classes.begin())];
      add_metric(set, name, static_cast<size_t>(samples_), [voc, eleven = eleven_points](Weights weights) {
        return mean_of_defined(voc->precisions(weights, eleven));
      });
    }
    if (is_first) add_notes(set, run, notes);
    return set;
  }

  std::string usual_metric() const override { return plan_.dataset.is_voc ? "mAP" : "AP"; }

  std::string class_name(double label) const override {
    const auto place = classes_.find(label);
    return place ? plan_.dataset.classes[*place].name : "";
  }

 private:
  void add_notes(const ScoredSet& set, const BackendRun& run, std::vector<std::string>& notes) const {
    if (skips_parent_ == true)
      notes.push_back(
          fmt::format("The category '{}' is only the parent of the others, and the model's classes start after it.",
                      plan_.dataset.classes.front().name));
    const std::string chance = found_.empty() ? "" : chance_note(run.backend.name, set.scores.metrics.at("AP50"));
    if (!chance.empty()) notes.push_back(chance);
    if (!plan_.dataset.is_voc && plan_.recipe.metric_names.empty())
      notes.emplace_back(
          "COCO's figure is AP, which papers call mAP. The mAP and mAP11 here are VOC's, at an IoU of 0.5.");
  }

  const Plan& plan_;
  ClassMap classes_;
  std::vector<int64_t> slots_;
  int64_t samples_ = 0;
  std::vector<Instance> found_;  // Their categories are the model's own numbers until finish().
  std::optional<bool> skips_parent_;
};

class LidarCollector : public Collector {
 public:
  explicit LidarCollector(const Plan& plan) : plan_(plan), classes_(plan) {}

  void add(size_t index, const Tensor& prediction) override {
    const std::string frame = stem_of(plan_.dataset.items[index]);
    const Camera camera(plan_.recipe.calibration / (frame + ".txt"), plan_.recipe.camera_size);
    BoxSet set;
    add_box_array(prediction, frame, frame, box_layout("lidar", {}), set);
    truth_.push_back(plan_.dataset.kitti[index]);
    found_.push_back({frame});
    for (const Box& box : set.frames.front().boxes) {
      if (const auto place = classes_.place_of(parse_double(box.label).value_or(-1)))
        found_.back().boxes.emplace_back(camera.to_label(box)).label = plan_.dataset.classes[*place].name;
    }
  }

  ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) override {
    classes_.add_note(run.backend.name, notes);
    return score_as_kitti(truth_, found_, false);
  }

  std::string usual_metric() const override { return "Car/3d/R40/moderate"; }

 private:
  const Plan& plan_;
  ClassMap classes_;
  std::vector<BoxList> truth_;
  std::vector<BoxList> found_;
};

}  // namespace

std::unique_ptr<Collector> collect_detections(const Plan& plan) { return std::make_unique<DetectionCollector>(plan); }
std::unique_ptr<Collector> collect_lidar(const Plan& plan) { return std::make_unique<LidarCollector>(plan); }

}  // namespace twinrun
