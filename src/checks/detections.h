// The checks that a detector's metadata allows: the boxes that its raw head decodes to, and the names of its classes.
#pragma once

#include "checks/comparison_run.h"
#include "core/box.h"
#include "model/metadata.h"

namespace twinrun {

bool has_raw_head(const ModelOnBackend& reference, const ModelOnBackend& test, const Criteria& criteria);

// A head's coordinates run to hundreds and its scores to 1, so the tensor's error says little about the detections.
class DetectionsCheck {
 public:
  explicit DetectionsCheck(const CheckRun& check_run);

  void add(size_t index, const Sample& sample, const Tensors& expected, const Tensors& got);
  CheckOutcome outcome(ComparisonRun& run, const Samples& samples) const;

 private:
  void add_frame(const Tensor& head, const std::array<int64_t, 2>& size, const std::string& name, BoxSet& set) const;
  std::string why_no_boxes(const BoxCounts& totals) const;

  const CheckRun& check_run_;
  std::shared_ptr<const ModelMetadata> metadata_;
  BoxRules rules_;
  std::array<BoxSet, 2> sets_;
  std::map<std::string, std::pair<size_t, size_t>> places_;  // For each frame, its sample and its row there.
  std::string head_;                                         // The reference's output that was decoded.
  std::string obstacle_;                                     // Why some sample was not, as a clause.
};

CheckOutcome check_class_names(ComparisonRun& run);

}  // namespace twinrun
