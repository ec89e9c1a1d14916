// A heat map and a histogram of one output's errors, for the page.
#pragma once

#include "twinrun/result.h"

namespace twinrun {

// The tensors have one shape. An element that is not finite on one side only counts as infinitely wrong.
ErrorMap map_errors(const Tensor& reference, const Tensor& test);

}  // namespace twinrun
