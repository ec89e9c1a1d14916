// Checks a benchmark for slowdowns against an earlier result.
#pragma once

#include "core/file.h"
#include "twinrun/bench_result.h"

namespace twinrun {

// A Baseline holds the times that an earlier `twinrun bench --json` wrote.
class Baseline {
 public:
  explicit Baseline(const fs::path& path);

  // Throws unless the baseline has an entry with the same name, input shapes and number of runs in flight.
  void require(const BenchEntry& entry) const;
  // Adds a gate for each entry, and brings the verdict up to date.
  void judge(BenchResult& result, double max_slowdown) const;

 private:
  struct Entry {
    std::string name;
    std::string inputs;
    size_t in_flight = 1;
    double median_ms = 0;
    double runs_per_s = 0;
  };

  fs::path path_;
  std::string cpu_;
  std::vector<Entry> entries_;
};

}  // namespace twinrun
