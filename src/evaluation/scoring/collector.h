// The task-specific part of scoring: metrics against the labels, and agreement between back ends.
#pragma once

#include "evaluation/dataset/plan.h"
#include "evaluation/scoring/contrast.h"

namespace twinrun {

// A Collector compares one back end's predictions with the labels, and keeps only what its metrics need.
class Collector {
 public:
  virtual ~Collector() = default;
  // Samples must be added in the dataset's order. Throws if the labels do not fit the model.
  virtual void add(size_t index, const Tensor& prediction) = 0;
  // The returned scorer takes one weight for each sample that was added.
  virtual ScoredSet finish(BackendRun& run, std::vector<std::string>& notes) = 0;
  virtual std::string usual_metric() const = 0;
};

// Returns the collector for the dataset's task. The dataset must have labels.
std::unique_ptr<Collector> make_collector(const Plan& plan);

std::unique_ptr<Collector> collect_classes(const Plan& plan);
std::unique_ptr<Collector> collect_label_sets(const Plan& plan);
std::unique_ptr<Collector> collect_detections(const Plan& plan);
std::unique_ptr<Collector> collect_lidar(const Plan& plan);
std::unique_ptr<Collector> collect_pixels(const Plan& plan);

// The class with the highest score, or nothing if the scores hold NaN.
std::optional<int64_t> predicted_class(const Tensor& prediction);

// Compares a prediction with the first back end's. Returns how many labels, boxes or pixels agree, and how many were
// compared.
std::array<double, 2> agreement(Task task, const Tensor& first, const Tensor& prediction);

}  // namespace twinrun
