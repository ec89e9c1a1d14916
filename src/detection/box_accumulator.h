// The outputs that hold detections, gathered over the samples to be compared as sets.
#pragma once

#include "core/box.h"
#include "twinrun/box_inputs.h"
#include "twinrun/boxes_result.h"

namespace twinrun {

class BoxAccumulator {
 public:
  BoxAccumulator(BoxOutputs outputs, Precision precision) : outputs_(std::move(outputs)), precision_(precision) {}

  bool takes(const std::string& output) const;
  // Both sides under the reference's names. Each picture of a batch is a frame.
  void add(const std::string& sample, const Tensors& reference, const Tensors& test);
  // Null if no outputs hold boxes.
  std::shared_ptr<const BoxComparison> finish() const;

 private:
  void add_side(const std::string& sample, const Tensors& outputs, BoxSet& set) const;

  BoxOutputs outputs_;
  Precision precision_;
  std::array<BoxSet, 2> sets_;
  mutable std::shared_ptr<const BoxComparison> finished_;
};

}  // namespace twinrun
