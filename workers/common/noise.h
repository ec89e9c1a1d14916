// The noise model: moves each element of a tensor at random, by as much as one rounding could.
// docs/verdict.md gives the formula. python/twinrun/workers/noise.py implements the same model with other random
// numbers, and tests/noise_vectors.json holds both to the same results.
#pragma once

#include "core/rounding.h"

namespace twinrun {

// The values that a tensor has had so far, and zero. It stands for the range that a converter would calibrate.
struct SeenRange {
  double low = 0;
  double high = 0;
};

// `result` must have the type and shape of `values`. The random numbers depend only on the seed, the site's id and the
// element's position. `seen` belongs to the site, and lives from one run to the next.
void perturb(const Tensor& values, const Rounding& rounding, const NoiseSite& site, SeenRange& seen, Tensor& result);

}  // namespace twinrun
