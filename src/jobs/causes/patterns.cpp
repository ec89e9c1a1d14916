#include "jobs/causes/patterns.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"

namespace twinrun {
namespace {

std::vector<size_t> wrong_positions(const Observation& observed, const Rule& rule) {
  const std::vector<double> peaks = peak_of_each(observed.reference, observed.noise);
  const std::vector<double> expected = to_doubles(observed.reference);
  const std::vector<double> got = to_doubles(observed.test);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < peaks.size(); ++i) {
    const bool equal = got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]));
    if (!equal && !(std::abs(got[i] - expected[i]) <= rule.limit() * peaks[i])) wrong.push_back(i);
  }
  return wrong;
}

// Whether that many scattered errors would rarely all fall into such a share of the tensor.
bool is_no_accident(double share, size_t count) { return std::pow(share, static_cast<double>(count)) < 1e-3; }

std::set<size_t> indices_along(const std::vector<size_t>& positions, const Shape& shape, size_t axis) {
  const AxisView view = axis_view(shape, axis);
  std::set<size_t> indices;
  for (const size_t position : positions) indices.insert(position / view.inner % view.length);
  return indices;
}

std::optional<std::string> borders(const std::vector<size_t>& wrong, const Shape& shape) {
  if (shape.size() < 4) return std::nullopt;
  const auto height = static_cast<size_t>(shape[shape.size() - 2]);
  const auto width = static_cast<size_t>(shape.back());
  size_t depth = 0;
  for (const size_t position : wrong) {
    const size_t row = position / width % height;
    const size_t column = position % width;
    depth = std::max(depth, 1 + std::min({row, column, height - 1 - row, width - 1 - column}));
  }
  if (4 * depth > std::min(height, width)) return std::nullopt;
  const double inner =
      static_cast<double>((height - 2 * depth) * (width - 2 * depth)) / static_cast<double>(height * width);
  if (!is_no_accident(1 - inner, wrong.size())) return std::nullopt;
  return depth == 1 ? "only border cells differ" : fmt::format("only cells within {} of the border differ", depth);
}

std::optional<std::string> one_channel(const std::vector<size_t>& wrong, const Shape& shape) {
  if (shape.size() < 2) return std::nullopt;
  for (const size_t axis : {size_t{1}, shape.size() - 1}) {
    const std::set<size_t> channels = indices_along(wrong, shape, axis);
    if (channels.size() == 1 && is_no_accident(1 / static_cast<double>(shape[axis]), wrong.size() - 1)) {
      return fmt::format("only channel {} of axis {} differs", *channels.begin(), axis);
    }
  }
  return std::nullopt;
}

std::optional<std::string> later_rows(const std::vector<size_t>& wrong, const Shape& shape) {
  if (shape.size() < 2 || shape[0] < 2) return std::nullopt;
  const std::set<size_t> rows = indices_along(wrong, shape, 0);
  const bool mostly_wrong = 2 * wrong.size() >= rows.size() * axis_view(shape, 0).inner;
  if (rows.contains(0) || std::ssize(rows) != shape[0] - 1 || !mostly_wrong ||
      !is_no_accident(1 - 1 / static_cast<double>(shape[0]), wrong.size()))
    return std::nullopt;
  return "the first row is right, and all later rows differ";
}

std::optional<std::string> whole_steps(const Observation& observed) {
  constexpr size_t most_levels = 256;
  std::set<double> levels;
  for (const Tensor* tensor : {&observed.reference, &observed.test}) {
    for (const double value : to_doubles(*tensor)) {
      if (!std::isfinite(value) || (levels.insert(value).second && levels.size() > most_levels)) return std::nullopt;
    }
  }
  if (!is_float(observed.reference.dtype()) || levels.size() < 8) return std::nullopt;
  double step = INFINITY;
  for (auto level = std::next(levels.begin()); level != levels.end(); ++level)
    step = std::min(step, *level - *std::prev(level));
  const auto is_on_grid = [&](double level) {
    const double steps = (level - *levels.begin()) / step;
    return steps < most_levels && std::abs(steps - std::round(steps)) < 0.02;
  };
  if (!std::ranges::all_of(levels, is_on_grid)) return std::nullopt;
  return fmt::format("every difference is a whole number of quantization steps of {:.4g}, at most {:.0f}", step,
                     statistics(observed.reference, observed.test).max_abs_error / step);
}

}  // namespace

std::vector<Pattern> find_patterns(const std::string& output, const Observation& observed, const Rule& rule) {
  const Shape& shape = observed.reference.shape();
  if (shape != observed.test.shape()) return {};
  std::vector<Pattern> patterns;
  const auto add = [&](const char* kind, const std::optional<std::string>& text) {
    if (text) patterns.push_back({kind, output, *text});
  };
  if (const std::vector<size_t> wrong = wrong_positions(observed, rule); !wrong.empty()) {
    add("one_channel", one_channel(wrong, shape));
    add("borders", borders(wrong, shape));
    add("later_rows", later_rows(wrong, shape));
  }
  add("whole_steps", whole_steps(observed));
  return patterns;
}

std::vector<Pattern> find_patterns(const std::vector<Evidence>& evidence, const Rule& rule) {
  std::vector<Pattern> patterns;
  for (const std::string& output : failed_outputs(evidence)) {
    const Observations observations = observe(evidence, output, rule);
    std::vector<Pattern> shared = find_patterns(output, observations.front(), rule);
    for (size_t i = 1; i < observations.size() && !shared.empty(); ++i) {
      const std::vector<Pattern> others = find_patterns(output, observations[i], rule);
      std::erase_if(shared, [&](const Pattern& pattern) {
        return std::ranges::none_of(others, [&](const Pattern& other) {
          return other.kind == pattern.kind && (other.kind != "one_channel" || other.text == pattern.text);
        });
      });
    }
    for (const Pattern& pattern : shared)
      patterns.push_back({pattern.kind, output, fmt::format("In '{}', {}.", output, pattern.text)});
  }
  return patterns;
}

}  // namespace twinrun
