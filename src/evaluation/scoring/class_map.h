// Maps a detector's class numbers to the dataset's classes.
#pragma once

#include "evaluation/dataset/plan.h"

namespace twinrun {

// It also counts the numbers that have no class.
class ClassMap {
 public:
  // With `skips_first`, the model does not count the dataset's first class.
  explicit ClassMap(const Plan& plan, bool skips_first = false);

  // An index into the dataset's list of classes.
  std::optional<size_t> find(double label) const;
  // The same, for a box that is scored.
  std::optional<size_t> place_of(double label);
  void add_note(const std::string& backend, std::vector<std::string>& notes) const;

 private:
  std::map<int64_t, size_t> places_;
  size_t known_ = 0;
  size_t unknown_ = 0;
};

// Whether the model that found these objects leaves out a parent category with which the dataset's classes begin. Their
// categories are the model's own numbers. Throws if they do not tell.
bool skips_parent_class(const Plan& plan, const std::vector<Instance>& found);

}  // namespace twinrun
