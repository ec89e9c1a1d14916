// Tells the caller how far a long step has come.
#pragma once

#include "twinrun/jobs.h"

namespace twinrun {

// Does nothing if the caller gave no callback. `total` is zero when it is not known.
inline void report_progress(const Progress& progress, std::string_view step, size_t done = 0, size_t total = 0) {
  if (progress) progress(step, done, total);
}

}  // namespace twinrun
