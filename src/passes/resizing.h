// Makes a sample of other sizes on the dynamic axes, from the values of a given one.
#pragma once

#include "passes/check_run.h"

namespace twinrun {

// Axes that must change together: those of one name, or the unnamed ones at one position.
struct DynamicAxis {
  std::string label;                              // As in "'batch'" or "axis 0".
  std::vector<std::pair<size_t, size_t>> places;  // An index into the sample's tensors, and an axis of that tensor.
  std::optional<SizeRange> range;                 // The sizes that all those places take, if the model limits them.

  int64_t size_in(const Tensors& sample) const;
  // Twice the sample's size, which keeps it divisible by whatever stride divided it; or else an end of the range.
  std::optional<int64_t> other_size(const Tensors& sample) const;
  bool is_batch() const;
};

// As the test side declares them, or else the reference.
std::vector<DynamicAxis> dynamic_axes(const CheckRun& check_run, const Tensors& sample);

// The `size` positions from `first` on. Beyond the sample's end they are made up from its own values.
Tensors resized(Tensors sample, const DynamicAxis& axis, int64_t size, int64_t first = 0);

}  // namespace twinrun
