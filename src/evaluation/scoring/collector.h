// The task-specific part of scoring: metrics against the labels.
#pragma once

#include "evaluation/dataset/plan.h"
#include "evaluation/scoring/agreement.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// A Collector compares one back end's predictions with the labels, and keeps only what its metrics need.
class Collector {
 public:
  virtual ~Collector() = default;
  // Samples must be added in the dataset's order. Throws if the labels do not fit the model.
  virtual void add(size_t index, const Tensor& prediction) = 0;
  // Reads the labels as the first back end's collector did, which has finished. If each decided for itself, a back end
  // that is wrong could be forgiven.
  virtual void follow(const Collector& /*first*/) {}
  // The returned scorer takes one weight for each sample that was added.
  virtual ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) = 0;
  virtual std::string usual_metric() const = 0;
  // After finish(): the name of one of a detector's classes. Empty if it has none.
  virtual std::string class_name(double /*label*/) const { return ""; }
};

// Returns the collector for the dataset's task. The dataset must have labels.
std::unique_ptr<Collector> make_collector(const Plan& plan);

std::unique_ptr<Collector> collect_classes(const Plan& plan);
std::unique_ptr<Collector> collect_label_sets(const Plan& plan);
std::unique_ptr<Collector> collect_detections(const Plan& plan);
std::unique_ptr<Collector> collect_lidar(const Plan& plan);
std::unique_ptr<Collector> collect_pixels(const Plan& plan);

}  // namespace twinrun
