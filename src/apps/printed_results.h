// Compares results that are numbers and words.
#pragma once

#include "apps/result_difference.h"
#include "apps/results.h"

namespace twinrun {

// Both have the same names. A number may be off by its printing, and by rounding at that precision.
ResultDifference compare_printed(const ProgramResults& reference, const ProgramResults& test, Precision precision);

// For results that came from the same outputs of a network, which are given by the input's name. Finds the functions
// that turn those into each side's numbers.
std::vector<Cause> printed_causes(const ProgramResults& reference, const ProgramResults& test,
                                  const std::map<std::string, Tensors>& outputs);

}  // namespace twinrun
