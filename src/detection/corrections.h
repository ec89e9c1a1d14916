// Changes to the test side's boxes that would undo a systematic fault.
#pragma once

#include "detection/matching.h"
#include "twinrun/result.h"

namespace twinrun {

struct Correction {
  Cause cause;                // The evidence says what is wrong; the proof is added to it.
  std::vector<Field> fields;  // Those that it puts right; none for the class.
  std::function<void(Box& box, size_t frame)> apply;
  size_t fitted = 0;  // So many boxes agree merely because it was fitted to them.
};

// The mix-ups of conventions that this kind of box allows, and what can be fitted to these frames.
std::vector<Correction> corrections_for(const Matching& matching, const std::vector<MatchedFrame>& frames);

// Boxes whose centres are near each other, whatever their class, size and heading.
std::vector<BoxPair> pairs_by_place(const Matching& matching, const Boxes& reference, const Boxes& test);

}  // namespace twinrun
