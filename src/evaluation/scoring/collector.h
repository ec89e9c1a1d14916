// Holds one back end's predictions against the labels, and keeps only what its metrics need.
#pragma once

#include "evaluation/dataset/plan.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

class Collector {
 public:
  virtual ~Collector() = default;
  // In the order of the samples. Throws if the labels do not fit the model.
  virtual void add(size_t index, const Tensor& prediction) = 0;
  // The scorer's samples are those that were added.
  virtual ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) = 0;
  virtual std::string usual_metric() const = 0;
};

// For a dataset with labels.
std::unique_ptr<Collector> make_collector(const Plan& plan);

std::unique_ptr<Collector> collect_classes(const Plan& plan);
std::unique_ptr<Collector> collect_label_sets(const Plan& plan);
std::unique_ptr<Collector> collect_detections(const Plan& plan);
std::unique_ptr<Collector> collect_lidar(const Plan& plan);
std::unique_ptr<Collector> collect_pixels(const Plan& plan);

// The best class of a prediction of classes; nothing with NaN.
std::optional<int64_t> predicted_class(const Tensor& prediction);

// How much of a prediction agrees with the first back end's, and how much there is.
std::array<double, 2> agreement(Task task, const Tensor& first, const Tensor& prediction);

}  // namespace twinrun
