#include "sequence/distributions.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/arrays.h"
#include "core/median.h"

namespace twinrun {
namespace {

std::vector<double> log_softmax(const Tensor& logits) {
  std::vector<double> values = to_doubles(logits);
  const double peak = std::ranges::max(values);
  double sum = 0;
  for (const double value : values) sum += std::exp(value - peak);
  const double shift = peak + std::log(sum);
  for (double& value : values) value -= shift;
  return values;
}

}  // namespace

int64_t top_token(const Tensor& logits) {
  const std::vector<double> values = to_doubles(logits);
  return std::ranges::max_element(values) - values.begin();
}

double log_probability(const Tensor& logits, int64_t token) {
  return log_softmax(logits).at(static_cast<size_t>(token));
}

double kl_divergence(const Tensor& reference, const Tensor& test) {
  const std::vector<double> p = log_softmax(reference);
  const std::vector<double> q = log_softmax(test);
  double sum = 0;
  for (size_t i = 0; i < p.size(); ++i) sum += std::isinf(p[i]) ? 0 : std::exp(p[i]) * (p[i] - q.at(i));
  return sum < 0 ? 0 : sum;
}

Tensor without_common_shift(const Tensor& reference, const Tensor& test) {
  if (reference.shape() != test.shape() || !is_float(test.dtype())) return test;
  const std::vector<double> expected = to_doubles(reference);
  std::vector<double> values = to_doubles(test);
  std::vector<double> errors;
  for (size_t i = 0; i < values.size(); ++i) {
    if (const double error = values[i] - expected[i]; std::isfinite(error)) errors.push_back(error);
  }
  const double shift = upper_median(std::move(errors));
  for (double& value : values) value -= shift;
  return from_doubles(test.dtype(), test.shape(), values);
}

Tensor log_probabilities_of(const Tensor& logits, std::span<const int64_t> tokens) {
  const std::vector<double> all = log_softmax(logits);
  std::vector<double> values;
  for (const int64_t token : tokens)
    values.push_back(std::cmp_less(token, all.size()) ? all[static_cast<size_t>(token)] : -INFINITY);
  return from_doubles(DType::float32, {1, std::ssize(values)}, values);
}

Tensor completed_by(const Tensor& reference, std::span<const int64_t> tokens, const Tensor& log_probabilities,
                    double highest) {
  // The rest is the difference of two sums in float32.
  static constexpr double least_rest = 1e-7;
  std::vector<double> values = log_softmax(reference);
  const std::vector<double> given = to_doubles(log_probabilities);
  const auto log_of_rest = [](const std::vector<double>& listed) {
    double rest = 1;
    for (const double value : listed) rest -= std::exp(value);
    return std::log(std::max(rest, least_rest));
  };
  const double shift = log_of_rest(given) - log_of_rest(to_doubles(log_probabilities_of(reference, tokens)));
  const double likeliest = std::nextafter(static_cast<float>(highest), -INFINITY);
  for (double& value : values) value = std::min(value + shift, likeliest);
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (std::cmp_less(tokens[i], values.size())) values[static_cast<size_t>(tokens[i])] = given[i];
  }
  return from_doubles(DType::float32, reference.shape(), values);
}

Tensor at_position(const Tensor& output, size_t row, size_t position) {
  const Shape inner(output.shape().begin() + 1, output.shape().end());
  return copy(rows_of(rows_of(output, row, 1).reshape(inner), position, 1));
}

}  // namespace twinrun
