// The reference against each test side, with every check that the verdict needs. compare and locate start from it.
#pragma once

#include <deque>

#include "jobs/engine/conclusion.h"
#include "jobs/engine/trial.h"

namespace twinrun {

// One test side.
struct Entry {
  Comparison comparison;
  Precisions precisions;
  std::deque<Trial> trials;

  // Null if that check was not made.
  Trial* trial(std::string_view name);
  // The failed check that isolates the fault best: the export alone, or else the most precise run.
  Trial* sharpest_failure();
};

struct Contest {
  std::deque<Entry> entries;
  Samples samples;
  std::vector<FileHash> files;
};

// Loads, runs and judges. The runners stay open, for the search for causes.
Contest hold_contest(const CompareOptions& options);

}  // namespace twinrun
