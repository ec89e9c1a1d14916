// Imitates one rounding of a tensor. docs/verdict.md gives the formula; python/twinrun/workers/noise.py mirrors it.
#pragma once

#include "core/rounding.h"

namespace twinrun {

// `result` has the type and shape of `values`.
void perturb(const Tensor& values, const Rounding& rounding, const NoiseSite& site, Tensor& result);

}  // namespace twinrun
