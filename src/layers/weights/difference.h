// Holds a layer's weights and its bias to the reference's, within their own rounding, and says how they differ.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layers/weights/pairing.h"

namespace twinrun {

// From what is most likely a fault to what quantizers do on purpose.
enum class WeightSymptom {
  rows_of_table,  // A few rows of a table are other ones. Nothing else in a model can undo that.
  row_order,      // Q and K have the reference's order of rows, which may not be the one that the runtime rotates.
  gain,
  offset,
  zero_point,
  factors,  // One for each row, or for each block.
  other_values,
  swapped,  // Two layers come in the other order, and may have each other's weights.
  bias,
  column_factors,  // As after SmoothQuant or AWQ.
};

struct WeightDifference {
  WeightPair pair;
  WeightSymptom symptom = WeightSymptom::other_values;
  std::string text;           // A clause.
  double relative_error = 0;  // Of the weights, or else of the bias.
  double ratio = 0;           // That error as a multiple of their rounding.
  bool is_folded = false;     // The test side has the reference's batch normalisation in its weights.
  std::vector<size_t> rows;   // Those that are off, counted within the pair.
  bool has_other_bias = false;
  // No converter gives one channel a factor on purpose, reverses the scales or drops a bias.
  bool is_never_meant = false;
  bool is_smoothed = false;  // The test side has divided its weights by its input factors.
};

// What weights may have been rounded to, besides the formats that they are stored in.
struct WeightRounding {
  Precision floats = Precision::fp32;
  std::optional<Precision> integers;  // The user allows these, so floats may hold values that were quantized.
};

// Nothing if they agree, or if the format of either is not known.
std::optional<WeightDifference> difference_between(const LayerWeights& reference, const LayerWeights& test,
                                                   const WeightPair& pair, WeightRole role,
                                                   const WeightRounding& rounding);

// Gives the reference's weights that share of what is off in the test side's. `changed` starts empty, and can take
// several pairs.
void apply_difference(LayerWeights& changed, const LayerWeights& reference, const LayerWeights& test,
                      const WeightDifference& difference, double share);

}  // namespace twinrun
