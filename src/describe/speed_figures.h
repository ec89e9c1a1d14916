// The figures that the HTML report shows for bench and quantize.
#pragma once

#include "twinrun/quantize_result.h"

namespace twinrun {

std::vector<Figure> figures_of(const BenchResult& result);
std::vector<Figure> figures_of(const QuantizeResult& result);

}  // namespace twinrun
