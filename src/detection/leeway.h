// How far rounding, in print and in arithmetic, can move a box's fields. docs/boxes.md states the bounds.
#pragma once

#include "core/box.h"
#include "twinrun/dtype.h"

namespace twinrun {

// Test less reference; for an angle, the short way round.
double difference(const Box& reference, const Box& test, Field field);
bool is_finite(const Box& box);
// The longest side, in the units of the field; one for angles and scores.
double extent(const Box& box, Field field);

class Leeway {
 public:
  Leeway(const BoxSet& reference, const BoxSet& test, Precision precision)
      : printing_{reference.printing, test.printing}, precision_(precision) {}

  double of(const Box& box, Field field) const { return at(precision_, box, field); }
  // What is left of it with no lower precision allowed.
  double finest(const Box& box, Field field) const { return at(Precision::fp32, box, field); }
  // The largest difference among the fields that both have, in leeways.
  double worst(const Box& reference, const Box& test) const;

 private:
  double at(Precision precision, const Box& box, Field field) const;

  std::array<std::array<PrintedPrecision, 4>, 2> printing_;
  Precision precision_;
};

}  // namespace twinrun
