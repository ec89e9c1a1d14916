// How far rounding, in print and in arithmetic, can move a box's fields. docs/boxes.md states the bounds.
#pragma once

#include "core/box.h"
#include "twinrun/dtype.h"

namespace twinrun {

// The test side's value minus the reference's. Angles are subtracted the short way round the circle.
double difference(const Box& reference, const Box& test, Field field);
bool is_finite(const Box& box);
// The size against which an error in this field is measured: the box's longest side, or 1 for angles and scores.
double extent(const Box& box, Field field);

// Gives the largest error that rounding explains in a field of a box, from the allowed precision and from the number of
// digits that each side printed.
class RoundingBounds {
 public:
  RoundingBounds(const BoxSet& reference, const BoxSet& test, Precision precision)
      : printing_{reference.printing, test.printing}, precision_(precision) {}

  double of(const Box& box, Field field) const { return at(precision_, box, field); }
  // The bound that would hold if no reduced precision were allowed.
  double at_fp32(const Box& box, Field field) const { return at(Precision::fp32, box, field); }
  // The largest difference among the fields that both have, as a multiple of that field's bound.
  double worst_ratio(const Box& reference, const Box& test) const;

 private:
  double at(Precision precision, const Box& box, Field field) const;

  std::array<std::array<PrintedPrecision, 4>, 2> printing_;
  Precision precision_;
};

}  // namespace twinrun
