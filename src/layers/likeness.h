// Finds the tensor of one trace that is most like a tensor of another, in whichever layout.
#pragma once

#include <cmath>
#include <map>

#include "core/arrays.h"
#include "layers/stages.h"
#include "layers/trace.h"

namespace twinrun {

// Puts the values of a tensor into another tensor's order and shape.
struct AxisOrder {
  Shape from;                // The first tensor's shape, without its axes of size 1.
  std::vector<size_t> axes;  // The new order of those.
  Shape to;

  Tensor applied_to(const Tensor& tensor) const;
  // Where an axis of the first tensor, whose whole shape this is, lies afterwards.
  AxisView view_of(const Shape& shape, size_t axis) const;
};

// The ways in which one shape may hold the values of the other: a transposition that gives it, and a plain reshape.
std::vector<AxisOrder> axis_orders(const Shape& from, const Shape& to);

// A tensor of the reference that a tensor of the test side may stand for.
struct Likeness {
  std::string reference;
  AxisOrder how;
  double distance = INFINITY;  // 0 for equal tensors, and about 1 for unrelated ones.
};

// Holds samples of the tensors of two traces. The test side's trace must outlive it. With `stages`,
// only tensors of one stage are alike.
class LikenessIndex {
 public:
  explicit LikenessIndex(const Trace& test, const Stages* stages = nullptr) : test_(test), stages_(stages) {}

  void set_reference(const Trace& reference);
  // Whether the test side's tensor has enough different values to be recognised.
  bool is_telling(const std::string& test) const;
  // Among the reference's tensors that are allowed. Of equally near ones, the earliest that has its shape.
  Likeness nearest(const std::string& test, const std::function<bool(const std::string&)>& is_allowed);

  // For two tensors of one shape, with no change of layout.
  Likeness in_same_order(const std::string& test, const std::string& reference);

 private:
  struct Sampled {
    std::string name;
    Shape shape;
    std::vector<float> values;
  };
  struct Arranged {
    AxisOrder how;
    std::vector<float> values;
  };

  const Trace& test_;
  const Stages* stages_;
  std::map<size_t, std::vector<Sampled>> by_size_;
  std::map<std::pair<std::string, Shape>, std::vector<Arranged>> arranged_;
};

}  // namespace twinrun
