// Compares the pillars that two programs have made of one point cloud, without being told their grid or their caps.
#pragma once

#include <map>

#include "apps/pairing.h"
#include "apps/stage_report.h"

namespace twinrun {

// Adds up what the calls of one network show.
class PillarComparison {
 public:
  // Returns false if these inputs are not pillars on both sides.
  bool add(const std::string& name, const std::vector<PairedTensor>& inputs);
  void report_to(StageReport& report) const;

  // The pillars of some call are the same, in another order.
  bool is_reordered() const { return is_reordered_; }

 private:
  struct CloudPair {
    std::string name;
    std::array<size_t, 2> pillars{};
    std::array<size_t, 2> lone{};  // Pillars that only this side has.
  };

  void report_pillar_cap(StageReport& report) const;

  std::vector<CloudPair> clouds_;
  std::array<size_t, 2> most_points_{};
  // For each side, the sizes of its pillars that have fewer points than their partners, and how many there are of each.
  std::array<std::map<size_t, size_t>, 2> short_pillars_;
  size_t other_choices_ = 0;                                       // Full pillars that have kept other points.
  std::map<size_t, std::vector<std::array<double, 2>>> features_;  // The values of each that differs, in shared points.
  std::vector<std::string> problems_;
  bool is_reordered_ = false;
};

}  // namespace twinrun
