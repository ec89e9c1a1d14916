// The figures that the HTML report shows for a comparison.
#pragma once

#include "twinrun/result.h"

namespace twinrun {

std::vector<Figure> figures_of(const Comparison& comparison);

}  // namespace twinrun
