// Makes the samples that prove a repair. The search has seen none of them.
#pragma once

#include "checks/comparison_run.h"

namespace twinrun::repair {

struct NewSamples {
  std::vector<Sample> samples;
  size_t other_sizes = 0;  // That many of them, at the end, have another size on a dynamic axis.
  // The inputs that have one value in all samples, as the reference takes no other that was tried.
  std::vector<std::string> unvaried;
  std::vector<std::string> heeded;  // Inputs that were seen to change the reference's outputs by themselves.

  std::span<const Sample> resized() const { return std::span(samples).last(other_sizes); }
  void add_to(Samples& given) const;
};

// Seeded samples get another seed, and real ones are changed a little, so that they stay within calibrated ranges.
// In fp32, two more are far larger. Settings, masks and any input that these leave as it is are also varied alone. What
// the reference refuses is left out. Each `round` gives others.
NewSamples new_samples(const ComparisonSet& set, const Samples& given, const CompareOptions& options, size_t round);

}  // namespace twinrun::repair
