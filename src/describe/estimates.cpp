#include "describe/estimates.h"

#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace twinrun {

Json json_of(const Estimate& estimate) {
  return {
      {"value", json_number(estimate.value)}, {"low", json_number(estimate.low)}, {"high", json_number(estimate.high)}};
}

std::string time_text(double milliseconds) {
  const double value = milliseconds >= 1000 ? milliseconds / 1000
                       : milliseconds < 1   ? milliseconds * 1000
                                            : milliseconds;
  return fmt::format("{:.{}f} {}", value,
                     value >= 100  ? 0
                     : value >= 10 ? 1
                                   : 2,
                     milliseconds >= 1000 ? "s"
                     : milliseconds < 1   ? "µs"
                                          : "ms");
}

std::string speed_text(const Estimate& speed) {
  const int digits = speed.value < 0.1 ? 4 : 2;
  return fmt::format(
      "{:.{}f}x{}", speed.value, digits,
      std::isnan(speed.low) ? "" : fmt::format(" ({0:.{2}f} to {1:.{2}f})", speed.low, speed.high, digits));
}

}  // namespace twinrun
