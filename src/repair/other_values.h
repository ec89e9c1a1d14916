// Other values for one input of a sample, of a kind that the input is likely to take.
#pragma once

#include <vector>

#include "twinrun/tensor.h"

namespace twinrun::repair {

// A smaller tensor often holds settings, such as the size of a picture, whose order matters.
inline constexpr size_t smallest_data_tensor = 16;

// Each differs from the input. Without `may_grow`, none is further from zero than it, or than one if it is a whole
// number, so that a calibrated range still holds it.
std::vector<Tensor> other_values(const NamedTensor& input, bool may_grow);

}  // namespace twinrun::repair
