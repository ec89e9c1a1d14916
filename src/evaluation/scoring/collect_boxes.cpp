// The collectors for detections in pictures and in point clouds.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"
#include "evaluation/dataset/camera.h"
#include "evaluation/scoring/collector.h"
#include "evaluation/scoring/detections.h"
#include "formats/box_rows.h"
#include "metrics/classes.h"
#include "metrics/voc_ap.h"

namespace twinrun {
namespace {

// A ClassMap maps the model's class numbers to indices in the dataset's list of classes, and counts those that have
// none.
class ClassMap {
 public:
  explicit ClassMap(const Plan& plan) {
    const Decoding& decoding = plan.recipe.decoding;
    const bool by_id =
        decoding.dataset_ids.value_or(decoding.kind == Decoding::Kind::ssd || decoding.kind == Decoding::Kind::detr);
    for (size_t place = 0; place < plan.dataset.classes.size(); ++place)
      places_[(by_id ? parse_integer(plan.dataset.classes[place].id).value_or(-1) : static_cast<int64_t>(place)) +
              decoding.first_class] = place;
  }

  std::optional<size_t> place_of(double label) {
    const auto found = places_.find(std::llrint(label));
    ++(found == places_.end() ? unknown_ : known_);
    return found == places_.end() ? std::nullopt : std::optional(found->second);
  }

  void add_note(const BackendRun& run, std::vector<std::string>& notes) const {
    if (known_ + unknown_ == 0) notes.push_back(run.backend.name + " detects nothing at all.");
    if (unknown_ == 0) return;
    notes.push_back(fmt::format(
        "{} of the {} boxes of {} have a class that the dataset lacks, and are left out. If that is many, check "
        "`class_ids` and `first_class` under `decode`.",
        unknown_, known_ + unknown_, run.backend.name));
  }

 private:
  std::map<int64_t, size_t> places_;
  size_t known_ = 0;
  size_t unknown_ = 0;
};

class DetectionCollector : public Collector {
 public:
  explicit DetectionCollector(const Plan& plan) : plan_(plan), classes_(plan), slots_(plan.dataset.items.size(), -1) {}

  void add(size_t index, const Tensor& prediction) override {
    slots_[index] = samples_++;
    std::map<size_t, size_t> counts;
    for (size_t first = 0; first < prediction.size(); first += 6) {
      const auto row = prediction.values<float>().subspan(first, 6);
      const std::array<double, 4> box = {row[0], row[1], double{row[2]} - row[0], double{row[3]} - row[1]};
      const auto place = classes_.place_of(row[5]);
      if (!place) continue;
      found_.push_back({slots_[index], static_cast<int64_t>(*place), box, box[2] * box[3], row[4]});
      beyond_cap_.push_back(++counts[*place] > plan_.recipe.coco_max_detections);
    }
  }

  ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) override {
    classes_.add_note(run, notes);
    const Dataset& dataset = plan_.dataset;
    std::vector<Instance> truth;
    for (const Instance& object : dataset.objects) {
      if (const int64_t slot = slots_[static_cast<size_t>(object.image)]; slot >= 0)
        truth.emplace_back(object).image = slot;
    }
    const auto voc = std::make_shared<VocCurves>(truth, found_, dataset.classes.size(), plan_.recipe.voc_iou,
                                                 plan_.recipe.voc_counts_edges);
    std::vector<Instance> capped;
    for (size_t i = 0; i < found_.size(); ++i) {
      if (!beyond_cap_[i]) capped.push_back(found_[i]);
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
    return set;
  }

  std::string usual_metric() const override { return plan_.dataset.is_voc ? "mAP" : "AP"; }

 private:
  const Plan& plan_;
  ClassMap classes_;
  std::vector<int64_t> slots_;
  int64_t samples_ = 0;
  std::vector<Instance> found_;
  std::vector<bool> beyond_cap_;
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
    classes_.add_note(run, notes);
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
