// Metrics of predicted classes: for whole samples, for sets of labels, and for pixels.
#pragma once

#include <array>
#include <optional>

#include "metrics/bootstrap.h"

namespace twinrun {

// The index of the first highest score, or nullopt if any score is NaN.
std::optional<int64_t> best_class(std::span<const float> scores);
// How many classes rank above the label. A tie goes to the lower index. Returns UINT32_MAX if any score is NaN.
uint32_t rank_of(std::span<const float> scores, size_t label);
void softmax(std::span<float> scores);
bool are_probabilities(std::span<const float> scores);

// The sum of the parts over the sum of the wholes; NaN if the wholes are all zero.
double weighted_share(std::span<const std::array<double, 2>> parts_and_wholes, Weights weights);

// The p-value of McNemar's exact two-sided test. `lost` and `gained` count the samples that only one of the two models
// gets right.
double mcnemar_p(size_t lost, size_t gained);

// One cell of one sample's confusion matrix.
struct Cell {
  uint32_t sample = 0;
  int32_t label = 0;
  int32_t predicted = 0;  // Negative if no class was predicted.
  uint32_t count = 0;
};

struct ClassCounts {
  double right = 0;
  double labelled = 0;
  double predicted = 0;
};

// Sums the weighted cells into counts for each class.
std::vector<ClassCounts> class_counts(std::span<const Cell> cells, Weights weights);

struct Ranked {
  float score = 0;
  uint32_t sample : 31 = 0;
  uint32_t positive : 1 = 0;
};

// Average precision as scikit-learn computes it: without interpolation, and with equal scores taken together. `ranked`
// must have the highest score first.
double average_precision(std::span<const Ranked> ranked, Weights weights);

// The mean of the values that are not NaN, or NaN if there are none.
double mean_of_defined(std::span<const double> values);

}  // namespace twinrun
