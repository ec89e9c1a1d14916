// The ways in which a tensor's elements get out of order.
#pragma once

#include "diagnosis/causes/fit.h"

namespace twinrun {

struct Rearrangement {
  std::string text;  // What was done to the original, as in "transposed (0,2,3,1), then read in its old shape".
  Transform apply;
  WrongLayout layout;
};

// Those that turn a tensor of shape `from` into one of shape `to`, and really move elements.
std::vector<Rearrangement> rearrangements(const Shape& from, const Shape& to, bool keep_first_axis);

}  // namespace twinrun
