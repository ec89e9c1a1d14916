// The size of a difference between two tensors, measured separately for small and large elements. An output may hold
// pixel coordinates beside probabilities, or a mask of -1e9 beside logits, and the large elements must not hide errors
// in the small ones. Recordings store these figures, and verdict/error_profile.h computes and compares them.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace twinrun {

// The difference over all elements whose magnitude in the reference is below 8^level.
struct Band {
  int level = 0;
  double l2 = 0;
  double peak = 0;  // The largest difference of one element.
};

struct ErrorProfile {
  std::vector<Band> bands;  // In ascending order. The last one covers the whole tensor.
  double median = 0;        // Unlike the bands, it is not moved by a few elements with very large differences.
};

// The size of a difference, or of a tensor itself.
struct Deviation {
  double squares = 0;
  double peak = 0;

  Deviation& operator+=(const Deviation& more) {
    squares += more.squares;
    peak = peak > more.peak ? peak : more.peak;
    return *this;
  }
};

// How far one run has moved each output, by its name and then by its parts.
using Deviations = std::map<std::string, std::vector<Deviation>>;

}  // namespace twinrun
