#include "quantization/similarity.h"

#include <algorithm>

#include "metrics/classes.h"
#include "metrics/statistics.h"

namespace twinrun {

void Similarity::add(const std::vector<size_t>& samples, const Tensors& before, const Tensors& after) {
  squares_.resize(before.size());
  Sample run;
  for (size_t i = 0; i < before.size(); ++i) {
    const Tensor& ours = before[i].tensor;
    const bool fits = ours.shape() == after.at(i).tensor.shape();
    const Statistics difference = statistics(ours, fits ? after[i].tensor : ours, {.atol = 0});
    const auto count = static_cast<double>(std::max<size_t>(ours.size(), 1));
    const bool varies = difference.reference_min < difference.reference_max;
    if (runs_ == 0) first_values_.push_back(difference.reference_min);
    is_informative_ = is_informative_ || varies || difference.reference_min != first_values_[i];
    squares_[i] += difference.reference_squares / count;
    // Bytes are taken for pixels. Wider integers are taken for indices, which must be equal, since a close index is
    // still a wrong one.
    const bool is_exact = ours.dtype() == DType::boolean || (!is_float(ours.dtype()) && item_size(ours.dtype()) > 1);
    if (!fits || difference.nonfinite_unequal > 0) {
      run.similarity = 0;
    } else if (is_exact) {
      run.similarity = std::min(run.similarity, 1 - static_cast<double>(difference.out_of_bounds) / count);
    } else if (varies) {
      run.similarity = std::min(run.similarity, difference.cosine());
    } else {
      run.errors[i] = difference.error_squares / count;
    }
  }
  ++runs_;
  for (const size_t index : samples) {
    Sample& sample = samples_[index];
    sample.similarity = std::min(sample.similarity, run.similarity);
    for (const auto& [output, error] : run.errors) sample.errors[output] = std::max(sample.errors[output], error);
  }
}

std::vector<size_t> Similarity::samples() const {
  std::vector<size_t> indices;
  for (const auto& entry : samples_) indices.push_back(entry.first);
  return indices;
}

Scorer Similarity::scorer() const {
  std::vector<std::array<double, 2>> counts;
  for (const auto& [index, sample] : samples_) {
    double similarity = sample.similarity;
    // For small errors, the mean of this term over the samples equals the cosine of the output taken across all
    // samples.
    for (const auto& [output, error] : sample.errors) {
      if (error > 0)
        similarity =
            std::min(similarity, std::max(0.0, 1 - error / (2 * squares_[output] / static_cast<double>(runs_))));
    }
    counts.push_back({similarity, 1});
  }
  return {{"cosine"}, [counts](Weights weights) { return std::vector{weighted_share(counts, weights)}; }};
}

}  // namespace twinrun
