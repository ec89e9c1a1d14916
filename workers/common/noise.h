// The noise model: moves each element of a tensor at random, by as much as one rounding could.
// docs/verdict.md gives the formula. python/twinrun/workers/noise.py implements the same model with other random
// numbers, and tests/noise_vectors.json holds both to the same results.
#pragma once

#include "core/rounding.h"

namespace twinrun {

// `result` must have the type and shape of `values`. The random numbers depend only on the seed, the site's id and the
// element's position.
void perturb(const Tensor& values, const Rounding& rounding, const NoiseSite& site, Tensor& result);

}  // namespace twinrun
