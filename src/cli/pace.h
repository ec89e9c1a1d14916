// Estimates how long a step of a job will still take.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>

namespace twinrun::cli {

// Any thread may use it.
class Pace {
 public:
  // As in ", 2 min left". Empty while the step is too young to tell, or has no total.
  std::string time_left(std::string_view step, size_t done, size_t total);

 private:
  struct Start {
    std::chrono::steady_clock::time_point time;
    size_t done = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Start, std::less<>> starts_;  // One step may run within another.
};

}  // namespace twinrun::cli
