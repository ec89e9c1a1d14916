#include "diagnosis/causes/patterns.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"

namespace twinrun {
namespace {

std::vector<size_t> wrong_positions(const Observation& observed, const MatchRule& rule) {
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

// Whether it is unlikely that `count` errors, scattered at random, would all fall into this share of the tensor.
bool is_no_accident(double share, size_t count) {
  return std::pow(share, static_cast<double>(count)) < policy::pattern_by_chance;
}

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
  if (static_cast<double>(depth) > policy::deepest_border_share * static_cast<double>(std::min(height, width)))
    return std::nullopt;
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
  const bool mostly_wrong = static_cast<double>(wrong.size()) >=
                            policy::wrong_rows_share * static_cast<double>(rows.size() * axis_view(shape, 0).inner);
  if (rows.contains(0) || std::ssize(rows) != shape[0] - 1 || !mostly_wrong ||
      !is_no_accident(1 - 1 / static_cast<double>(shape[0]), wrong.size()))
    return std::nullopt;
  return "the first row is right, and all later rows differ";
}

std::optional<std::string> whole_steps(const Observation& observed) {
  constexpr size_t most_levels = 256;  // Of an 8-bit type.
  std::set<double> levels;
  for (const Tensor* tensor : {&observed.reference, &observed.test}) {
    for (const double value : to_doubles(*tensor)) {
      if (!std::isfinite(value) || (levels.insert(value).second && levels.size() > most_levels)) return std::nullopt;
    }
  }
  if (!is_float(observed.reference.dtype()) || levels.size() < policy::fewest_grid_levels) return std::nullopt;
  double step = INFINITY;
  for (auto level = std::next(levels.begin()); level != levels.end(); ++level)
    step = std::min(step, *level - *std::prev(level));
  const auto is_on_grid = [&](double level) {
    const double steps = (level - *levels.begin()) / step;
    return steps < most_levels && std::abs(steps - std::round(steps)) < policy::grid_margin_in_steps;
  };
  if (!std::ranges::all_of(levels, is_on_grid)) return std::nullopt;
  return fmt::format("every difference is a whole number of quantization steps of {:.4g}, at most {:.0f}", step,
                     statistics(observed.reference, observed.test).max_abs_error / step);
}

enum class PatternKind { one_channel, borders, later_rows, whole_steps };

struct FoundPattern {
  PatternKind kind;
  std::string text;

  // Two samples may differ in how deep a border is, but one channel has to be the same channel.
  bool is_like(const FoundPattern& other) const {
    return kind == other.kind && (kind != PatternKind::one_channel || text == other.text);
  }
};

std::vector<FoundPattern> patterns_in(const Observation& observed, const MatchRule& rule, bool is_picture) {
  const Shape& shape = observed.reference.shape();
  if (shape != observed.test.shape()) return {};
  std::vector<FoundPattern> patterns;
  const auto add = [&](PatternKind kind, const std::optional<std::string>& text) {
    if (text) patterns.push_back({kind, *text});
  };
  if (const std::vector<size_t> wrong = wrong_positions(observed, rule); !wrong.empty()) {
    add(PatternKind::one_channel, one_channel(wrong, shape));
    if (is_picture) add(PatternKind::borders, borders(wrong, shape));
    add(PatternKind::later_rows, later_rows(wrong, shape));
  }
  add(PatternKind::whole_steps, whole_steps(observed));
  return patterns;
}

}  // namespace

std::vector<std::string> describe_patterns(const Observation& observed, const MatchRule& rule, bool is_picture) {
  std::vector<std::string> texts;
  for (const FoundPattern& pattern : patterns_in(observed, rule, is_picture)) texts.push_back(pattern.text);
  return texts;
}

std::vector<Pattern> find_patterns(const std::vector<FailedSample>& failures, const MatchRule& rule,
                                   const std::function<bool(const std::string&)>& is_picture) {
  // In the order of PatternKind.
  constexpr std::array names = {"one_channel", "borders", "later_rows", "whole_steps"};
  std::vector<Pattern> patterns;
  for (const std::string& output : failed_outputs(failures)) {
    const Observations observations = observe(failures, output, rule);
    std::vector<FoundPattern> shared = patterns_in(observations.front(), rule, is_picture(output));
    for (size_t i = 1; i < observations.size() && !shared.empty(); ++i) {
      const std::vector<FoundPattern> others = patterns_in(observations[i], rule, is_picture(output));
      std::erase_if(shared, [&](const FoundPattern& pattern) {
        return std::ranges::none_of(others, [&](const FoundPattern& other) { return pattern.is_like(other); });
      });
    }
    for (const auto& [kind, text] : shared)
      patterns.push_back({names.at(static_cast<size_t>(kind)), output, fmt::format("In '{}', {}.", output, text)});
  }
  return patterns;
}

}  // namespace twinrun
