// Makes the samples that prove a repair. The search has seen none of them.
#pragma once

#include "comparison/comparison_run.h"

namespace twinrun::repair {

struct NewSamples {
  std::vector<Sample> samples;
  size_t other_sizes = 0;  // How many of them have another size on a dynamic axis.
};

// Seeded samples get another seed, and real ones are changed a little, so that they stay within calibrated ranges. What
// the reference refuses is left out. Each `round` gives others.
NewSamples new_samples(const CheckRun& check_run, const Samples& given, const CompareOptions& options, size_t round);

}  // namespace twinrun::repair
