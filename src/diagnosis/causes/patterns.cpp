#include "diagnosis/causes/patterns.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <fmt/format.h>

#include "core/arrays.h"
#include "core/text.h"

namespace twinrun {
namespace {

// Where the wrong elements lie. They may be too many to list.
struct WrongPlaces {
  // The wrong indices along one axis.
  struct Along {
    AxisView view;
    std::vector<bool> is_wrong;

    size_t count() const { return static_cast<size_t>(std::ranges::count(is_wrong, true)); }
  };

  size_t count = 0;
  size_t border_depth = 0;        // How far the innermost is from the border of the last two axes.
  std::map<size_t, Along> along;  // The first two axes and the last, if there are two or more.
};

WrongPlaces wrong_places(const Observation& observed, const MatchRule& rule) {
  const Shape& shape = observed.reference.shape();
  WrongPlaces wrong;
  if (shape.size() < 2) return wrong;
  for (const size_t axis : {size_t{0}, size_t{1}, shape.size() - 1})
    wrong.along[axis] = {axis_view(shape, axis), std::vector<bool>(static_cast<size_t>(shape[axis]))};
  const auto height = static_cast<size_t>(shape[shape.size() - 2]);
  const auto width = static_cast<size_t>(shape.back());
  for_each_beyond(observed.reference, observed.test, observed.noise, rule.limit(), [&](size_t position) {
    ++wrong.count;
    for (auto& [axis, each] : wrong.along) each.is_wrong[position / each.view.inner % each.view.length] = true;
    const size_t row = position / width % height;
    const size_t column = position % width;
    wrong.border_depth =
        std::max(wrong.border_depth, 1 + std::min({row, column, height - 1 - row, width - 1 - column}));
  });
  return wrong;
}

// Whether it is unlikely that `count` errors, scattered at random, would all fall into this share of the tensor.
bool is_no_accident(double share, size_t count) {
  return std::pow(share, static_cast<double>(count)) < policy::pattern_by_chance;
}

std::optional<std::string> borders(const WrongPlaces& wrong, const Shape& shape) {
  if (shape.size() < 4) return std::nullopt;
  const auto height = static_cast<size_t>(shape[shape.size() - 2]);
  const auto width = static_cast<size_t>(shape.back());
  const size_t depth = wrong.border_depth;
  if (static_cast<double>(depth) > policy::deepest_border_share * static_cast<double>(std::min(height, width)))
    return std::nullopt;
  const double inner =
      static_cast<double>((height - 2 * depth) * (width - 2 * depth)) / static_cast<double>(height * width);
  if (!is_no_accident(1 - inner, wrong.count)) return std::nullopt;
  return depth == 1 ? "only border cells differ" : fmt::format("only cells within {} of the border differ", depth);
}

std::optional<std::string> one_channel(const WrongPlaces& wrong, const Shape& shape) {
  for (const size_t axis : {size_t{1}, shape.size() - 1}) {
    const WrongPlaces::Along& channels = wrong.along.at(axis);
    if (channels.count() != 1 || !is_no_accident(1 / static_cast<double>(shape[axis]), wrong.count - 1)) continue;
    return fmt::format("only channel {} of axis {} differs",
                       std::ranges::find(channels.is_wrong, true) - channels.is_wrong.begin(), axis);
  }
  return std::nullopt;
}

std::optional<std::string> later_rows(const WrongPlaces& wrong, const Shape& shape) {
  if (shape[0] < 2) return std::nullopt;
  const WrongPlaces::Along& rows = wrong.along.at(0);
  const bool mostly_wrong = static_cast<double>(wrong.count) >=
                            policy::wrong_rows_share * static_cast<double>(rows.count() * rows.view.inner);
  if (rows.is_wrong.front() || rows.count() + 1 != rows.view.length || !mostly_wrong ||
      !is_no_accident(1 - 1 / static_cast<double>(shape[0]), wrong.count))
    return std::nullopt;
  return "the first row is right, and all later rows differ";
}

std::optional<std::string> whole_steps(const Observation& observed) {
  constexpr size_t most_levels = 256;  // Of an 8-bit type.
  std::set<double> levels;
  for (const Tensor* tensor : {&observed.reference, &observed.test}) {
    for (size_t i = 0; i < tensor->size(); ++i) {
      const double value = item(*tensor, i);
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
  if (const WrongPlaces wrong = wrong_places(observed, rule); wrong.count > 0) {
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
