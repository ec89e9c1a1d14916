// Formats times and estimates with their intervals, for both bench and quantize.
#pragma once

#include "core/json.h"
#include "twinrun/bench_result.h"

namespace twinrun {

// The axis of a metric covers at least this, so that a change by rounding does not look like a drop.
inline constexpr double least_metric_span = 0.01;

Json json_of(const Estimate& estimate);
// The time with three significant digits, in microseconds, milliseconds or seconds.
std::string time_text(double milliseconds);
// As in "2.10x (2.05 to 2.16)".
std::string speed_text(const Estimate& speed);

}  // namespace twinrun
