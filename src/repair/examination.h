// Compares one version of the test model with the reference, from its file, and finds its faults.
#pragma once

#include "checks/comparison_run.h"
#include "diagnosis/locate/repro.h"
#include "repair/fault.h"

namespace twinrun::repair {

// The faults refer to the set, so an examination stays where it was made.
struct Examination {
  ComparisonSet set;
  std::vector<Fault> faults;
  // For a changed model that matches, and is still far worse than a plain conversion of the reference would be.
  std::optional<Yardstick::Reading> far_off;

  Verdict verdict() const;
  // Whether a back end gave no answer.
  bool has_error() const;
};

// All that locate does.
std::unique_ptr<Examination> examine(const CompareOptions& options, ReproWriter* repro);
// The same with `file` as the test model. `is_own_reference` says that it is a version of the reference's model. The
// check `nodes` looks at one sample, so below fp32 each of `resized` is examined alone too.
std::unique_ptr<Examination> examine(const fs::path& file, const CompareOptions& options, const Samples& samples,
                                     const std::vector<Sample>& resized, bool is_own_reference);

}  // namespace twinrun::repair
