// Chooses the releases that bisect tries.
#pragma once

#include <map>

#include "twinrun/result.h"

namespace twinrun {

// The releases are numbered from the oldest on. One whose verdict is no match and no mismatch is passed over.
struct ReleaseSearch {
  size_t count = 0;
  std::optional<size_t> installed;  // The user's own, which is the likeliest to have a fault that came and went.
  bool prefers_oldest = false;      // Of several changes. Otherwise the newest is followed.
  std::map<size_t, Verdict> tried;

  // Each two releases with opposite verdicts and no other verdict between them, the preferred ones first.
  std::vector<std::pair<size_t, size_t>> changes() const;
  // Narrows the first change, or else looks for one. Nothing once that is done.
  std::optional<size_t> next() const;
};

inline bool is_decisive(Verdict verdict) { return verdict == Verdict::match || verdict == Verdict::mismatch; }

}  // namespace twinrun
