#include "cli/pace.h"

#include <cmath>

#include <fmt/format.h>

namespace twinrun::cli {

std::string Pace::time_left(std::string_view step, size_t done, size_t total) {
  constexpr double least_spent_s = 0.5;
  constexpr double most_s_in_seconds = 90;
  const auto now = std::chrono::steady_clock::now();
  const std::scoped_lock lock(mutex_);
  Start& start = starts_.try_emplace(std::string(step), now, done).first->second;
  if (done <= start.done) start = {now, done};
  const double spent = std::chrono::duration<double>(now - start.time).count();
  if (spent < least_spent_s || done >= total) return "";
  const double left = spent * static_cast<double>(total - done) / static_cast<double>(done - start.done);
  return left <= most_s_in_seconds ? fmt::format(", {} s left", std::ceil(left))
                                   : fmt::format(", {} min left", std::round(left / 60));
}

}  // namespace twinrun::cli
