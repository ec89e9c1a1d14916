// Indices that an ArgMax or a TopK picks, held against the scores that they were picked from.
#pragma once

#include <optional>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

// The axis along which `indices` are those of the highest scores, or of the lowest, in order.
std::optional<size_t> picked_axis(const Tensor& scores, const Tensor& indices);

// Whether both pick the same scores along the axis, but for the slack that each score has.
bool picks_equal_values(const Tensor& scores, const std::vector<double>& slack, size_t axis, const Tensor& ours,
                        const Tensor& theirs);

}  // namespace twinrun
