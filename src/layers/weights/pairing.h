// Pairs the weights of two models by their values, since converters keep neither names nor order.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "core/weights.h"

namespace twinrun {

// Rows of a test layer that are rows of a reference's layer. Converters join and split the projections of attention.
struct WeightPair {
  size_t test = 0;
  size_t reference = 0;
  size_t first_test_row = 0;
  size_t first_reference_row = 0;
  size_t rows = 0;
  bool is_sole = false;       // No other layer of the reference has weights that are nearly as like these.
  bool is_guess = false;      // The values are not alike, and no other layer of that shape was left.
  bool is_as_stored = false;  // The test layer's rows are the reference's only in the order of as_stored().
};

// With the rows in their `stored_order`.
LayerWeights as_stored(LayerWeights weights);

// Holds a little of each of the reference's weights. A factor for each row or column hardly changes what it finds.
class WeightIndex {
 public:
  // What is kept of a layer of that shape, and what is needed of one that is looked for.
  static WeightPart kept_of(const Shape& shape);
  static WeightPart needed_of(const Shape& shape);

  // In all of these, `values` are those of a layer of that shape: all, or that part.
  void add(size_t layer, WeightRole role, const Shape& shape, const Tensor& values);

  // The parts of the reference that these weights consist of, from their first row on.
  std::vector<WeightPair> partners_of(size_t layer, WeightRole role, const Shape& shape, const Tensor& values);

  // How like these values are to the likest of the reference's that have their shape, from 0 to 1.
  double likeness_of(const Shape& shape, const Tensor& values) const;

  // The first of the reference's layers that has this shape and no partner yet.
  std::optional<WeightPair> guess_for(size_t layer, WeightRole role, const Shape& shape);

  // The layers of that role that have no partner yet.
  std::vector<size_t> unpaired(WeightRole role) const;

 private:
  struct Entry {
    size_t layer;
    WeightRole role;
    Shape shape;
    Tensor kept;
    bool is_paired = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace twinrun
