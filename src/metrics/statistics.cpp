#include "metrics/statistics.h"

#include <algorithm>
#include <array>

#include "core/arrays.h"
#include "metrics/float_block.h"

namespace twinrun {
namespace {

// A block is small enough to be still in the CPU cache when it is scanned a second time.
constexpr size_t block = 4096;

void add_element(Statistics& s, size_t index, double reference, double test, double error, const Bounds& bounds) {
  if (!std::isfinite(reference) || !std::isfinite(test)) {
    if (reference == test || (std::isnan(reference) && std::isnan(test))) {
      ++s.nonfinite_equal;
      return;
    }
    if (s.nonfinite_unequal++ == 0) s.first_nonfinite_unequal = index;
    ++s.out_of_bounds;
    return;
  }
  s.error_squares += error * error;
  s.reference_squares += reference * reference;
  s.test_squares += test * test;
  s.reference_min = std::min(s.reference_min, reference);
  s.reference_max = std::max(s.reference_max, reference);
  if (error > s.max_abs_error) {
    s.max_abs_error = error;
    s.max_abs_index = index;
  }
  if (reference != 0 && error / std::abs(reference) > s.max_rel_error) {
    s.max_rel_error = error / std::abs(reference);
    s.max_rel_index = index;
  }
  if (error > bounds.atol + bounds.rtol * std::abs(reference)) ++s.out_of_bounds;
}

void add_range(Statistics& s, const Tensor& reference, const Tensor& test, size_t first, size_t count,
               const Bounds& bounds) {
  std::array<double, block> r;
  std::array<double, block> t;
  read_doubles(reference, first, {r.data(), count});
  read_doubles(test, first, {t.data(), count});
  const bool wide_integers = !is_float(reference.dtype()) && !is_float(test.dtype()) &&
                             item_size(reference.dtype()) == 8 && item_size(test.dtype()) == 8;
  for (size_t i = 0; i < count; ++i) {
    double error = std::abs(t[i] - r[i]);
    // Doubles cannot tell neighbouring integers apart above 2^53.
    if (wide_integers && error < 0x1p53) {
      error = std::abs(static_cast<double>(
          static_cast<int64_t>(test.values<uint64_t>()[first + i] - reference.values<uint64_t>()[first + i])));
    }
    add_element(s, first + i, r[i], t[i], error, bounds);
  }
}

// The vector kernel finds which blocks hold the largest absolute and relative errors. Only those are scanned again for
// the errors' indices.
Statistics float_statistics(const Tensor& reference, const Tensor& test, const Bounds& bounds) {
  const size_t vectorised = reference.size() / float_block_multiple * float_block_multiple;
  Statistics s;
  std::pair<float, size_t> abs_block = {0, 0};
  std::pair<float, size_t> rel_block = {0, 0};
  for (size_t first = 0; first < vectorised; first += block) {
    const size_t count = std::min(block, vectorised - first);
    const BlockSums sums = sum_float_block(&reference.values<float>()[first], &test.values<float>()[first], count,
                                           static_cast<float>(bounds.atol), static_cast<float>(bounds.rtol));
    if (!std::isfinite(sums.reference_squares + sums.test_squares + sums.max_abs_error + sums.max_rel_error)) {
      add_range(s, reference, test, first, count, bounds);
      continue;
    }
    accumulate(s, {.error_squares = sums.error_squares,
                   .reference_squares = sums.reference_squares,
                   .test_squares = sums.test_squares,
                   .reference_min = sums.reference_min,
                   .reference_max = sums.reference_max,
                   .out_of_bounds = sums.out_of_bounds});
    if (sums.max_abs_error > abs_block.first) abs_block = {sums.max_abs_error, first};
    if (sums.max_rel_error > rel_block.first) rel_block = {sums.max_rel_error, first};
  }
  for (const auto& [extreme, first] : {abs_block, rel_block}) {
    if (extreme == 0) continue;
    Statistics found;
    add_range(found, reference, test, first, std::min(block, vectorised - first), bounds);
    if (found.max_abs_error > s.max_abs_error)
      std::tie(s.max_abs_error, s.max_abs_index) = std::tie(found.max_abs_error, found.max_abs_index);
    if (found.max_rel_error > s.max_rel_error)
      std::tie(s.max_rel_error, s.max_rel_index) = std::tie(found.max_rel_error, found.max_rel_index);
  }
  add_range(s, reference, test, vectorised, reference.size() - vectorised, bounds);
  return s;
}

bool fits_float(DType dtype) { return is_float(dtype) && dtype != DType::float64; }

}  // namespace

double Statistics::reference_peak() const { return std::max({0.0, reference_max, -reference_min}); }

double Statistics::cosine() const {
  if (reference_squares == 0 || test_squares == 0) return reference_squares == test_squares ? 1 : 0;
  const double dot = (reference_squares + test_squares - error_squares) / 2;
  return std::clamp(dot / std::sqrt(reference_squares) / std::sqrt(test_squares), -1.0, 1.0);
}

double Statistics::relative_l2() const { return error_squares == 0 ? 0 : std::sqrt(error_squares / reference_squares); }

double Statistics::snr_db() const { return -20 * std::log10(relative_l2()); }

void accumulate(Statistics& total, const Statistics& part) {
  total.count += part.count;
  total.error_squares += part.error_squares;
  total.reference_squares += part.reference_squares;
  total.test_squares += part.test_squares;
  total.reference_min = std::min(total.reference_min, part.reference_min);
  total.reference_max = std::max(total.reference_max, part.reference_max);
  total.out_of_bounds += part.out_of_bounds;
  total.nonfinite_equal += part.nonfinite_equal;
  total.nonfinite_unequal += part.nonfinite_unequal;
}

Statistics statistics(const Tensor& reference, const Tensor& test, const Bounds& bounds) {
  Statistics s;
  if (fits_float(reference.dtype()) && fits_float(test.dtype())) {
    s = float_statistics(astype(reference, DType::float32), astype(test, DType::float32), bounds);
  } else {
    for (size_t first = 0; first < reference.size(); first += block) {
      add_range(s, reference, test, first, std::min(block, reference.size() - first), bounds);
    }
  }
  s.count = reference.size();
  return s;
}

size_t top1_changes(const Tensor& reference, const Tensor& test) {
  std::vector<double> row(static_cast<size_t>(reference.shape().back()));
  const auto argmax = [&](const Tensor& tensor, size_t first) {
    read_doubles(tensor, first, row);
    return std::ranges::max_element(row) - row.begin();
  };
  size_t changes = 0;
  for (size_t first = 0; first < reference.size(); first += row.size())
    changes += argmax(reference, first) != argmax(test, first) ? 1 : 0;
  return changes;
}

}  // namespace twinrun
