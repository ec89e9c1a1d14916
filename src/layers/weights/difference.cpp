#include "layers/weights/difference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/number_format.h"
#include "core/parallel.h"
#include "core/rounding.h"
#include "core/text.h"
#include "layers/symptoms.h"
#include "metrics/weight_sums.h"
#include "verdict/policy.h"

namespace twinrun {
namespace {

double squared(double value) { return value * value; }

double element_or(const Tensor& tensor, size_t index, double otherwise) {
  return index < tensor.size() ? tensor.values<float>()[index] : otherwise;
}

// The rows of one side of a pair, with or without the batch normalisation that follows them.
class RowView {
 public:
  RowView(const LayerWeights& weights, size_t first, bool is_folded, const WeightRounding& rounding)
      : weights_(weights), format_(*find_number_format(weights.format)), first_(first), is_folded_(is_folded) {
    const Precision floats = std::max(rounding.floats, format_.is_quantized() ? Precision::fp16 : format_.precision);
    unit_ = std::max(policy::float_weight_roundings * rounding_unit(floats), policy::same_weight_error);
    tiny_ = floats == Precision::fp16 ? smallest_normal(floats) : 0;
    if (!rounding.integers || format_.is_quantized()) return;
    const auto [low, high] = std::ranges::minmax(weights.values.values<float>());
    stated_step_ = std::max(-low, high) / (*rounding.integers == Precision::int8 ? 127.0F : 7.0F);
  }

  double factor(size_t row) const { return is_folded_ ? element_or(weights_.fold_factors, first_ + row, 1) : 1; }
  double shift(size_t row) const { return is_folded_ ? element_or(weights_.fold_shifts, first_ + row, 0) : 0; }
  bool has_bias() const { return weights_.bias.size() > 0 || (is_folded_ && weights_.fold_shifts.size() > 0); }
  double own_bias(size_t index) const { return factor(index) * element_or(weights_.bias, first_ + index, 0); }
  double bias_step(size_t index) const { return factor(index) * element_or(weights_.bias_steps, first_ + index, 0); }
  bool is_quantized() const { return format_.is_quantized(); }
  bool has_blocks() const { return has_blocks_; }
  // The square of what rounding a float of this size may cost.
  double float_noise(double value) const { return squared(unit_ * std::max(std::abs(value), tiny_)); }

  std::span<const float> stored(size_t row) const {
    return weights_.values.values<float>().subspan((first_ + row) * weights_.columns(), weights_.columns());
  }
  double scale(size_t row, size_t column) const {
    const size_t index = has_blocks_ ? ((first_ + row) * columns_ + column) / block_size_ : first_ + row;
    return index < scales_.size() ? std::abs(scales_[index]) : 1;
  }

  // The distance between the levels around each value of the row. Zero for floats.
  void read_steps(size_t row, std::vector<double>& steps) const {
    const double size = std::abs(factor(row));
    steps.assign(weights_.columns(), size * (is_quantized() ? scale(row, 0) : stated_step_));
    if (!is_quantized() || (format_.is_integer() && !has_blocks())) return;
    for (size_t i = 0; i < steps.size(); ++i) {
      const double own = scale(row, i);
      steps[i] = size * own * (format_.is_integer() || own == 0 ? 1 : format_.step_at(stored(row)[i] / own));
    }
  }

  // Whether the row is so near these values that its own rounding alone explains it, with room to spare. That is far
  // quicker to tell than how it differs.
  bool is_plainly_like(size_t row, std::span<const float> theirs) const {
    const SquareSums sums = square_sums(theirs, stored(row), static_cast<float>(tiny_));
    double steps = 0;
    if (is_quantized() && format_.is_integer() && !scales_.empty()) {
      const auto own = scales_.subspan((first_ + row) * (columns_ / block_size_), columns_ / block_size_);
      steps = square_sums(own, own, 0).size * static_cast<double>(block_size_);
    }
    const double noise = steps / 12 + squared(unit_) * sums.size;
    // A sum of floats says nothing where the squares are too small or too large for them.
    return std::isnormal(static_cast<float>(noise)) && sums.error <= policy::plainly_rounded_weight_error * noise;
  }

 private:
  const LayerWeights& weights_;
  const NumberFormat& format_;
  size_t first_;
  bool is_folded_;
  // These are asked for at each weight.
  size_t columns_ = weights_.columns();
  bool has_blocks_ = weights_.scales.size() > weights_.rows();
  size_t block_size_ = has_blocks_ ? weights_.values.size() / weights_.scales.size() : columns_;
  std::span<const float> scales_ = weights_.scales.size() > 0 ? weights_.scales.values<float>()
                                                              : std::span<const float>();
  double unit_;
  double tiny_;
  double stated_step_ = 0;
};

// x is the reference's value, y the test side's, and s the test side's step.
struct RowSums {
  double xx = 0, xy = 0, yy = 0;
  double error = 0;  // This and the next are sums of squares.
  double noise = 0;
  double error_by_step = 0, steps = 0;
  // The error once each block has the factor that fits it best, and once it is shifted by a whole number of steps.
  double left_by_blocks = 0, left_by_zero_points = 0;
  double summed_error = 0, count = 0;

  double gain() const { return xx > 0 ? xy / xx : 1; }
  double left_with(double factor) const { return std::max(yy - 2 * factor * xy + factor * factor * xx, 0.0); }
  bool is_beyond(double limit) const { return !(error <= limit * limit * noise); }

  RowSums operator+(const RowSums& more) const {
    return {xx + more.xx,
            xy + more.xy,
            yy + more.yy,
            error + more.error,
            noise + more.noise,
            error_by_step + more.error_by_step,
            steps + more.steps,
            left_by_blocks + more.left_by_blocks,
            left_by_zero_points + more.left_by_zero_points,
            summed_error + more.summed_error,
            count + more.count};
  }
};

class WeightFit {
 public:
  WeightFit(const RowView& reference, const RowView& test, size_t rows)
      : reference_(reference), test_(test), rows_(rows) {
    constexpr size_t rows_in_task = 128;
    parallel_for((rows + rows_in_task - 1) / rows_in_task, [&](size_t task) {
      std::vector<double> their_steps;
      std::vector<double> our_steps;
      for (size_t row = task * rows_in_task; row < std::min(rows, (task + 1) * rows_in_task); ++row) {
        reference_.read_steps(row, their_steps);
        test_.read_steps(row, our_steps);
        rows_[row] = sums_of(row, their_steps, our_steps);
      }
    });
    for (const RowSums& row : rows_) total_ = total_ + row;
  }

  double error() const { return total_.error; }
  double error_after_gain() const { return total_.left_with(total_.gain()); }
  bool is_within_rounding() const { return !total_.is_beyond(policy::weight_limit); }

  // From the simplest pattern to the most general, which could imitate the others.
  bool describe(WeightDifference& found, bool is_table) const {
    found.relative_error = std::sqrt(total_.error / total_.xx);
    found.ratio = std::sqrt(total_.error / total_.noise);
    found.rows = rows_beyond(policy::weight_limit);
    if (found.rows.empty() && total_.error < 2 * total_.noise) return false;
    if (is_table && describe_table(found)) return true;
    const auto is_named = [&](WeightSymptom symptom, std::string text) {
      std::tie(found.symptom, found.text) = std::tuple(symptom, std::move(text));
      const bool is_in_few_rows = symptom == WeightSymptom::factors && !found.rows.empty() &&
                                  (found.rows.size() == 1 || total_.error < 2 * total_.noise);
      if (symptom == WeightSymptom::other_values || is_in_few_rows) return true;
      found.rows.resize(rows_.size());
      std::iota(found.rows.begin(), found.rows.end(), 0);
      return true;
    };
    if (!test_.is_quantized() && !found.rows.empty() &&
        std::ranges::all_of(found.rows, std::bind_front(&WeightFit::is_flushed, this)))
      return is_named(WeightSymptom::other_values,
                      "its weights that are too small for fp16 to hold exactly were set to zero, as pnnx does unless "
                      "it is given fp16=0");
    if (explains(error_after_gain()))
      return is_named(WeightSymptom::gain, gain_text(total_.gain(), test_.is_quantized()));
    // Gemma's normalisations add 1 to their weights, so a converter may do that once too often, or not at all.
    if (const double offset = total_.summed_error / total_.count;
        !test_.is_quantized() && explains(total_.error - offset * total_.summed_error))
      return is_named(WeightSymptom::offset, fmt::format("{:.3g} was {} its weights", std::abs(offset),
                                                         offset > 0 ? "added to" : "taken from"));
    if (const double shift = total_.error_by_step / total_.steps;
        std::abs(shift) >= policy::least_zero_point_shift && explains(total_.error - shift * total_.error_by_step))
      return is_named(WeightSymptom::zero_point,
                      fmt::format("its weights are all {:.2g} steps too {}, as with a wrong zero point",
                                  std::abs(shift), shift > 0 ? "high" : "low"));
    if (test_.is_quantized() && explains(total_.left_by_zero_points) &&
        total_.left_by_zero_points < total_.left_by_blocks)
      return is_named(WeightSymptom::zero_point, "some of its zero points are off by whole steps");
    if (const std::string text = factors_text(found); !text.empty()) return is_named(WeightSymptom::factors, text);
    if (total_.is_beyond(policy::weight_limit) && explains(left_by_columns()))
      return is_named(WeightSymptom::column_factors, "each input channel of its weights is off by a factor of its own");
    const double limit = policy::patternless_error_in_limits * policy::weight_limit;
    if (!total_.is_beyond(limit)) found.rows = rows_beyond(limit);
    return !found.rows.empty() &&
           is_named(WeightSymptom::other_values,
                    found.rows.size() == 1 ? fmt::format("output channel {} has other weights", found.rows.front())
                                           : fmt::format("{} of its {} output channels have other weights",
                                                         found.rows.size(), rows_.size()));
  }

 private:
  RowSums sums_of(size_t row, std::span<const double> their_steps, std::span<const double> our_steps) const {
    const std::span<const float> theirs = reference_.stored(row);
    const std::span<const float> ours = test_.stored(row);
    const double their_factor = reference_.factor(row);
    const double our_factor = test_.factor(row);
    RowSums sums;
    RowSums block;
    for (size_t i = 0; i < ours.size(); ++i) {
      const double x = their_factor * theirs[i];
      const double y = our_factor * ours[i];
      const double step = our_steps[i];
      block.xx += x * x;
      block.xy += x * y;
      block.yy += y * y;
      block.error += squared(y - x);
      // Rounding errs evenly over one step, which gives a twelfth of its square.
      sums.noise +=
          (step * step + squared(their_steps[i])) / 12 + std::max(test_.float_noise(y), reference_.float_noise(x));
      block.error_by_step += (y - x) * step;
      block.summed_error += y - x;
      block.count += 1;
      block.steps += step * step;
      if (i + 1 < ours.size() && (!test_.has_blocks() || test_.scale(row, i + 1) == test_.scale(row, i))) continue;
      block.left_by_blocks = block.left_with(block.gain());
      const double shift = block.steps > 0 ? std::round(block.error_by_step / block.steps) : 0;
      block.left_by_zero_points = block.error - 2 * shift * block.error_by_step + shift * shift * block.steps;
      sums = sums + std::exchange(block, {});
    }
    return sums;
  }

  // Whether the row is right but for weights which are subnormal in fp16, and zero on the test side.
  bool is_flushed(size_t row) const {
    RowSums left = rows_[row];
    for (size_t i = 0; i < test_.stored(row).size(); ++i) {
      const double x = reference_.factor(row) * reference_.stored(row)[i];
      if (test_.stored(row)[i] == 0 && std::abs(x) < smallest_normal(Precision::fp16)) left.error -= x * x;
    }
    return !left.is_beyond(policy::weight_limit);
  }

  std::vector<size_t> rows_beyond(double limit) const {
    std::vector<size_t> found;
    for (size_t row = 0; row < rows_.size(); ++row) {
      if (rows_[row].is_beyond(limit)) found.push_back(row);
    }
    return found;
  }

  // What is left must be within the limit, and the pattern must hold more of the error than rounding does.
  bool explains(double left) const {
    return left <= squared(policy::weight_limit) * total_.noise && total_.error - left >= std::max(total_.noise, left);
  }

  bool describe_table(WeightDifference& found) const {
    std::vector<size_t> rows = rows_beyond(policy::gross_error_in_limits * policy::weight_limit);
    // One range for a whole table may clip its largest rows.
    std::erase_if(rows, [&](size_t row) {
      return test_.is_quantized() && rows_[row].error < squared(policy::ruinous_relative_error) * rows_[row].xx;
    });
    // What a converter does to a table on purpose, as in scaling it, leaves no row as it was.
    const auto is_right = [](const RowSums& row) { return row.xx > 0 && !row.is_beyond(policy::weight_limit); };
    const bool is_mostly_right = 2 * found.rows.size() < rows_.size();
    if (rows.empty() || found.pair.is_guess ||
        (!is_mostly_right && (test_.is_quantized() || std::ranges::count_if(rows_, is_right) < 2)))
      return false;
    const size_t first = found.pair.first_test_row + rows.front();
    found.text = rows.size() == 1
                     ? fmt::format("row {} of its table is not the reference's", first)
                     : fmt::format("{} rows of its table are not the reference's, from row {} on", rows.size(), first);
    found.symptom = WeightSymptom::rows_of_table;
    found.rows = rows;
    return true;
  }

  std::string factors_text(WeightDifference& found) const {
    const std::vector<size_t>& wrong = found.rows;
    double left = 0;
    double left_if_reversed = 0;
    double most_in_one_row = 0;
    for (size_t row = 0; row < rows_.size(); ++row) {
      left += rows_[row].left_with(rows_[row].gain());
      most_in_one_row = std::max(most_in_one_row, rows_[row].error - rows_[row].left_with(rows_[row].gain()));
      // Each row's factor is then its scale over that of its mirror image.
      left_if_reversed += rows_[row].left_with(test_.scale(row, 0) / test_.scale(rows_.size() - 1 - row, 0));
    }
    const bool has_few = !wrong.empty() && std::ranges::all_of(wrong, [&](size_t row) {
      const RowSums& sums = rows_[row];
      return sums.left_with(sums.gain()) * squared(policy::symptom_fit_factor) <= sums.error;
    });
    // Where the scales are all alike but one, reversing them would also explain a fault in that one.
    const bool is_reversed =
        test_.is_quantized() && explains(left_if_reversed) && left_if_reversed < total_.error - most_in_one_row;
    found.is_never_meant = is_reversed || (wrong.size() == 1 && has_few && rows_.size() > 1);
    if (is_reversed) return "the per-channel scales are in reverse order";
    if (wrong.size() == 1 && has_few)
      return fmt::format("only channel {} is wrong, by a factor of {:.3g}", wrong.front(), rows_[wrong.front()].gain());
    if (rows_.size() > 1 && (explains(left) || (has_few && !total_.is_beyond(policy::weight_limit)))) {
      const auto [low, high] = std::ranges::minmax(rows_, {}, &RowSums::gain);
      return fmt::format("each channel is off by a factor of its own, from {:.3g} to {:.3g}", low.gain(), high.gain());
    }
    return test_.has_blocks() && explains(total_.left_by_blocks)
               ? "each block of its weights is off by a factor of its own"
               : "";
  }

  // The error once each row and each column has a factor. They are fitted in turn.
  double left_by_columns() const {
    constexpr int rounds = 3;
    std::vector<double> of_columns(test_.stored(0).size(), 1);
    double left = 0;
    for (int round = 0; round <= rounds; ++round) {
      std::vector<RowSums> columns(of_columns.size());
      left = 0;
      for (size_t row = 0; row < rows_.size(); ++row) {
        const auto for_each = [&, theirs = reference_.stored(row), ours = test_.stored(row),
                               their_factor = reference_.factor(row), our_factor = test_.factor(row)](const auto& use) {
          for (size_t i = 0; i < ours.size(); ++i) use(i, their_factor * theirs[i], our_factor * ours[i]);
        };
        RowSums sums{.yy = rows_[row].yy};
        for_each([&](size_t i, double x, double y) {
          sums.xx += squared(of_columns[i] * x);
          sums.xy += of_columns[i] * x * y;
        });
        left += sums.left_with(sums.gain());
        for_each([&, gain = round == 0 ? 1 : sums.gain()](size_t i, double x, double y) {
          columns[i].xx += squared(gain * x);
          columns[i].xy += gain * x * y;
        });
      }
      std::ranges::transform(columns, of_columns.begin(), &RowSums::gain);
    }
    return left;
  }

  RowView reference_;
  RowView test_;
  std::vector<RowSums> rows_;
  RowSums total_;
};

float input_factor(const LayerWeights& weights, size_t column) {
  const std::span<const float> factors = weights.input_factors.values<float>();
  return factors[column / (weights.columns() / factors.size())];
}

// The reference's weights as SmoothQuant would leave them behind the test side's input factors.
LayerWeights smoothed(LayerWeights reference, const LayerWeights& test) {
  reference.values = copy(reference.values);
  const std::span<float> values = reference.values.mutable_values<float>();
  for (size_t i = 0; i < values.size(); ++i) values[i] /= input_factor(test, i % test.columns());
  return reference;
}

size_t bias_count(const LayerWeights& test, const WeightPair& pair) {
  return test.rows() == 1 ? std::max<size_t>(test.bias.size(), 1) : pair.rows;
}

// Sets the figures too, unless the weights have done that.
bool describe_bias(WeightDifference& found, const RowView& reference, const RowView& test, size_t count) {
  if (!test.has_bias() || !reference.has_bias()) return false;
  RowSums sums;
  double largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const double x = reference.own_bias(i) + reference.shift(i);
    const double y = test.own_bias(i) + test.shift(i);
    const double terms = std::abs(reference.own_bias(i)) + std::abs(reference.shift(i));
    sums = sums + RowSums{.xx = x * x,
                          .yy = y * y,
                          .error = squared(y - x),
                          .noise = (squared(test.bias_step(i)) + squared(reference.bias_step(i))) / 12 +
                                   std::max(test.float_noise(terms), reference.float_noise(terms))};
    largest = std::max(largest, std::abs(y - x));
  }
  if (!sums.is_beyond(policy::weight_limit)) return false;
  if (!found.rows.empty()) return true;
  found.symptom = WeightSymptom::bias;
  found.is_never_meant = sums.yy == 0;
  found.relative_error = std::sqrt(sums.error / std::max(sums.xx, sums.yy));
  found.ratio = std::sqrt(sums.error / sums.noise);
  found.text = sums.yy == 0 ? "its bias is zero, and its weights are right"
                            : fmt::format("its bias is off by up to {:.3g}, and its weights are right", largest);
  return true;
}

}  // namespace

std::optional<WeightDifference> difference_between(const LayerWeights& reference, const LayerWeights& test,
                                                   const WeightPair& pair, WeightRole role,
                                                   const WeightRounding& rounding) {
  if (find_number_format(reference.format) == nullptr || find_number_format(test.format) == nullptr)
    return std::nullopt;
  const RowView ours(test, pair.first_test_row, true, rounding);
  const auto theirs = [&](bool is_folded) {
    return RowView(reference, pair.first_reference_row, is_folded, {rounding.floats});
  };
  WeightDifference found{.pair = pair, .is_folded = reference.fold_factors.size() > 0};
  if (!found.is_folded && test.fold_factors.size() == 0) {
    const RowView plain = theirs(false);
    if (std::ranges::all_of(std::views::iota(size_t{0}, pair.rows),
                            [&](size_t row) { return ours.is_plainly_like(row, plain.stored(row)); })) {
      found.has_other_bias = describe_bias(found, plain, ours, bias_count(test, pair));
      return found.has_other_bias ? std::optional(found) : std::nullopt;
    }
  }
  std::optional<WeightFit> fit(std::in_place, theirs(found.is_folded), ours, pair.rows);
  // The test side may have the normalisation as a layer of its own, which its reader does not show.
  if (found.is_folded && test.fold_factors.size() == 0) {
    if (WeightFit apart(theirs(false), ours, pair.rows); apart.error() * squared(policy::cure_factor) < fit->error()) {
      fit.emplace(std::move(apart));
      found.is_folded = false;
    }
  }
  // The factors may as well be the gains of a normalisation that both sides have.
  std::optional<LayerWeights> divided;
  if (test.input_factors.size() > 0 && !fit->is_within_rounding()) {
    const RowView behind(divided.emplace(smoothed(reference, test)), pair.first_reference_row, found.is_folded,
                         {rounding.floats});
    if (WeightFit other(behind, ours, pair.rows); other.error_after_gain() < fit->error_after_gain()) {
      fit.emplace(std::move(other));
      found.is_smoothed = true;
    }
  }
  if (!fit->describe(found, role == WeightRole::table)) found.rows.clear();
  found.has_other_bias = describe_bias(found, theirs(found.is_folded), ours, bias_count(test, pair));
  return found.rows.empty() && !found.has_other_bias ? std::nullopt : std::optional(found);
}

void apply_difference(LayerWeights& changed, const LayerWeights& reference, const LayerWeights& test,
                      const WeightDifference& difference, double share) {
  const WeightPair& pair = difference.pair;
  const RowView ours(test, pair.first_test_row, true, {});
  const RowView theirs(reference, pair.first_reference_row, difference.is_folded, {});
  if (!difference.rows.empty() && changed.values.size() == 0) changed.values = copy(reference.values);
  for (const size_t row : difference.rows) {
    const auto factor = static_cast<float>(ours.factor(row) / theirs.factor(row));
    if (!std::isfinite(factor)) continue;
    const auto values =
        changed.values.mutable_values<float>().subspan((pair.first_reference_row + row) * reference.columns());
    for (size_t i = 0; i < reference.columns(); ++i) {
      const float to = factor * ours.stored(row)[i] * (difference.is_smoothed ? input_factor(test, i) : 1);
      values[i] = std::lerp(theirs.stored(row)[i], to, static_cast<float>(share));
    }
  }
  if (!difference.has_other_bias) return;
  if (changed.bias.size() == 0)
    changed.bias = reference.bias.size() > 0 ? copy(reference.bias)
                                             : from_doubles(DType::float32, {reference.values.shape()[0]},
                                                            std::vector<double>(reference.rows()));
  for (size_t i = 0; i < bias_count(test, pair) && pair.first_reference_row + i < changed.bias.size(); ++i) {
    const double bias = (ours.own_bias(i) + ours.shift(i) - theirs.shift(i)) / theirs.factor(i);
    float& value = changed.bias.mutable_values<float>()[pair.first_reference_row + i];
    if (std::isfinite(bias)) value = static_cast<float>(std::lerp(value, bias, share));
  }
}

}  // namespace twinrun
