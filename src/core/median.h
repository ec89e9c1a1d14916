// The median of a list of numbers. The numbers may come in any order, and none may be NaN.
#pragma once

#include <vector>

namespace twinrun {

// As numpy.median: for an even count, the mean of the two middle values. NaN if there are no values.
double median(std::vector<double> values);

// For an even count, the larger of the two middle values, so the result is always one of the values. Zero if there are
// none, which suits callers that estimate a typical magnitude.
double upper_median(std::vector<double> values);

}  // namespace twinrun
