// The size of a difference, kept apart by the magnitude of the reference's elements. An output may hold pixels beside
// probabilities, or a mask of -1e9 beside logits, and the large elements must not hide errors in the small ones.
#pragma once

#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

// The difference over all elements of the reference that are smaller than 8^level.
struct Band {
  int level = 0;
  double l2 = 0;
  double peak = 0;
};

struct Spread {
  std::vector<Band> bands;  // Ascending; the last one covers the whole tensor.
  double median = 0;        // A few elements that swing wildly do not move it.
};

// Of `to` - `from`, at the positions where all three are finite. The tensors have the same number of elements.
Spread spread(const Tensor& reference, const Tensor& from, const Tensor& to);

// As if each element were off by `units` roundings of itself.
Spread rounding_spread(const Tensor& reference, Precision precision, double units);
// The stated bound for a reference that cannot be perturbed.
Spread type_spread(const Tensor& reference, Precision precision);

// Keeps the larger of each figure. An empty spread takes the other's bands.
void widen(Spread& widest, const Spread& other);
Spread whole_tensor_only(const Spread& spread);

// The largest ratio of a figure of `error` to the same figure of `noise`.
double excess(const Spread& error, const Spread& noise);

// For each element, the peak of its band.
std::vector<double> peak_of_each(const Tensor& reference, const Spread& noise);

}  // namespace twinrun
