// Compares results that are boxes.
#pragma once

#include "apps/preprocessing.h"
#include "apps/result_difference.h"
#include "apps/results.h"
#include "twinrun/boxes.h"

namespace twinrun {

// A program that decodes the other's outputs undoes its own letterbox or crop, where the other's was applied. Its boxes
// are then moved to where the other's would be.
struct Refit {
  size_t host = 1;
  const std::map<std::string, RecipePair>* recipes = nullptr;
};

struct BoxTask {
  const BoxesOptions& options;
  const ProgramInputs& inputs;
  const fs::path& scratch;
  std::array<size_t, 2> sides = {0, 1};  // Which program each of the two results is from.
  std::array<bool, 2> is_refitted{};
  Refit refit;
  bool draws = false;
};

ResultDifference compare_box_results(const std::array<const ProgramResults*, 2>& results, const BoxTask& task);

}  // namespace twinrun
