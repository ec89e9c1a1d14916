// What follows the verdict of compare and locate: the search for causes, the table of layers, and the culprits.
#pragma once

#include "checks/comparison_run.h"
#include "diagnosis/locate/repro.h"

namespace twinrun {

struct Depth {
  bool locates = false;
  ReproWriter* repro = nullptr;
};

void investigate(ComparisonSet& set, const CompareOptions& options, const Depth& depth);

}  // namespace twinrun
