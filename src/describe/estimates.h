// Formats times and estimates with their intervals, for both bench and quantize.
#pragma once

#include "core/json.h"
#include "twinrun/bench_result.h"

namespace twinrun {

Json json_of(const Estimate& estimate);
// The time with three significant digits, in microseconds, milliseconds or seconds.
std::string time_text(double milliseconds);
// As in "2.10x (2.05 to 2.16)".
std::string speed_text(const Estimate& speed);

}  // namespace twinrun
