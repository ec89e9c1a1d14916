// Changes to the test side's boxes that would undo a systematic fault.
#pragma once

#include "detection/matching.h"
#include "verdict/causes.h"

namespace twinrun {

// A possible cause, and the change to a box that undoes it.
struct Correction {
  ProvedCause cause;          // Its evidence says what is wrong. The counts that prove it are appended later.
  std::vector<Field> fields;  // The fields that it changes. Empty if it changes the class.
  std::function<void(Box& box, size_t frame)> apply;
  size_t fitted = 0;           // How many boxes would agree only because the correction was fitted to them.
  bool must_be_close = false;  // It could bring other boxes to agree loosely.
};

// The corrections to try: one for each convention that can be mixed up for this kind of box, and those fitted to the
// frames.
std::vector<Correction> corrections_for(const Matching& matching, const std::vector<MatchedFrame>& frames);

// Pairs the boxes whose centres are near each other, whatever their class, size and heading.
std::vector<BoxPair> pairs_by_place(const Matching& matching, const Boxes& reference, const Boxes& test);

}  // namespace twinrun
