// How the results of two runs differ.
#pragma once

#include "twinrun/boxes_result.h"

namespace twinrun {

struct ResultDifference {
  Verdict verdict = Verdict::match;
  std::string clause;  // As in "the app loses 16 of 212 boxes".
  std::vector<Cause> causes;
  bool is_fine = false;  // The results have digits that a small error would change. A label has none.
  std::shared_ptr<const BoxComparison> boxes;
  Gallery gallery;
  std::string extent;  // The clause without its example, which speaks of the two programs as they are.
};

}  // namespace twinrun
