// Compares the outputs of a model that hold detections as sets of boxes, instead of element by element.
#pragma once

#include "core/box.h"
#include "twinrun/box_inputs.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

// Collects both sides' boxes from each sample, and matches them all at the end.
class BoxAccumulator {
 public:
  BoxAccumulator(BoxOutputs outputs, Precision precision) : outputs_(std::move(outputs)), precision_(precision) {}

  // Whether this output holds the boxes, or their scores, labels or count.
  bool takes(const std::string& output) const;
  // The tensors of both sides must have the reference's output names. Each picture of a batch becomes a frame.
  void add(const std::string& sample, const Tensors& reference, const Tensors& test);
  // Returns null if the user named no output that holds boxes.
  std::shared_ptr<const BoxComparison> finish() const;

 private:
  void add_side(const std::string& sample, const Tensors& outputs, BoxSet& set) const;

  BoxOutputs outputs_;
  Precision precision_;
  std::array<BoxSet, 2> sets_;
  mutable std::shared_ptr<const BoxComparison> finished_;
};

}  // namespace twinrun
