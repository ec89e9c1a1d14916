// The yardstick: what it costs to round the reference as a plain converter would. A test side whose error is hardly
// larger can hide no fault that costs more than rounding does. docs/verdict.md gives the method.
#pragma once

#include <optional>

#include "core/error_profile.h"
#include "core/rounding.h"

namespace twinrun {

// Sums the errors of the test side and of the plain conversion over the samples, for each part of each output.
class Yardstick {
 public:
  // The part of an output that is furthest above the yardstick, or least below it.
  struct Reading {
    std::string output;
    double error = 0;  // This and the next are relative to the part's own size.
    double plain_error = 0;
    double ratio = 0;
    bool is_measured = true;  // If not, the yardstick is only the rounding of the output itself.
    bool is_minor_part = false;
  };

  explicit Yardstick(const Conversion& conversion) : conversion_(conversion) {}

  // `plain` is null if the reference could not be rounded.
  void add(const std::string& output, const Tensor& expected, const Tensor& got, const std::vector<Deviation>* plain);

  // Says that the user's tolerance stands in for the yardstick on an output.
  void excuse() { has_excused_ = true; }

  bool has_excused() const { return has_excused_; }
  const Conversion& conversion() const { return conversion_; }
  double limit() const;
  // Nothing if no output had float values.
  std::optional<Reading> worst() const;
  // The largest relative error of the plain conversion in any part.
  double largest_plain_error() const;
  // The relative error from which on a fault in any part would have passed the limit.
  double resolution() const;

 private:
  struct Sums {
    Deviation size;
    Deviation error;
    Deviation plain;
    bool is_measured = true;
  };
  std::vector<Reading> readings() const;

  Conversion conversion_;
  bool has_excused_ = false;
  std::map<std::string, std::vector<Sums>> sums_;
};

}  // namespace twinrun
