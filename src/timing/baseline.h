// The gate on an earlier result.
#pragma once

#include "core/file.h"
#include "twinrun/bench_result.h"

namespace twinrun {

class Baseline {
 public:
  explicit Baseline(const fs::path& path);

  // Throws unless it has an entry of the same name that was measured alike.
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
